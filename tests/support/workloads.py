"""Random models, records and labels: the same bytes for the same seed.

The weights are good for timing and for parity, and meaningless as a decision model. The tensor shapes are
written out here, apart from the package's, so that each checks the other.
"""

import json
import struct

import numpy as np

FLASH = {"hidden_size": 4096, "width": 1024, "routing_layers": 2, "layers": 4, "heads": 16, "feedforward": 4096}
TYPES = ("noul", "choice", "score")
TICKET = [("choice", 6), ("noul", 2), ("score", 4)]

# name: (records, range of state tokens, [(type, options), ...])
WORKLOADS = {
    "one": (1, (250, 251), TICKET),
    "short": (400, (60, 200), [("noul", 2)]),
    "typical": (256, (100, 500), TICKET),
    "long": (12, (6000, 15000), TICKET),
    "wide": (40, (50, 90), [("choice", 77)]),
    "many": (24, (400, 900), TICKET * 10),
}


def bfloat16_bits(values):
    """Rounded to the nearest, ties to even."""
    bits = np.asarray(values, np.float32).view(np.uint32)
    return np.asarray((bits + 0x7FFF + ((bits >> 16) & 1)) >> 16).astype(np.uint16)


def from_bfloat16(bits):
    return np.asarray(bits.astype(np.uint32) << 16).view(np.float32)


def save_tensors(path, tensors):
    """A safetensors file, in which uint16 arrays are the bits of BF16."""
    names = {
        "uint16": "BF16",
        "float16": "F16",
        "float32": "F32",
        "float64": "F64",
        "uint32": "U32",
        "uint8": "F8_E4M3",
    }
    header, end = {}, 0
    for name, array in tensors.items():
        header[name] = {
            "dtype": names[array.dtype.name],
            "shape": array.shape,
            "data_offsets": [end, end + array.nbytes],
        }
        end += array.nbytes
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with path.open("wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        for array in tensors.values():
            file.write(array.tobytes())


def load_tensors(path):
    """The values of a BF16 safetensors file, as float32."""
    data = path.read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    header = {name: entry for name, entry in json.loads(data[8:start]).items() if name != "__metadata__"}
    return {
        name: from_bfloat16(np.frombuffer(data[start:][slice(*entry["data_offsets"])], "<u2")).reshape(entry["shape"])
        for name, entry in header.items()
    }


def head_shapes(config):
    hidden, width, ff = config["hidden_size"], config["width"], config["feedforward"]
    norms, linears, attentions = {"hidden_norm": hidden}, {}, []
    for layer in (f"evidence_layers.{i}" for i in range(config["routing_layers"])):
        norms |= {f"{layer}.{name}_norm": width for name in ("query", "memory", "feedforward")}
        linears |= {f"{layer}.feedforward.0": (ff, width), f"{layer}.feedforward.3": (width, ff)}
        attentions += [f"{layer}.attention"]
    for layer in (f"layers.{i}" for i in range(config["layers"])):
        norms |= {f"{layer}.norm{i}": width for i in (1, 2, 3)}
        linears |= {f"{layer}.linear1": (ff, width), f"{layer}.linear2": (width, ff)}
        attentions += [f"{layer}.self_attn", f"{layer}.multihead_attn"]
    norms |= dict.fromkeys(("option_summary_norm", "field_norm", "option_norm"), width)
    linears |= {"residual_scorer.0": (width, 4 * width), "residual_scorer.3": (1, width)}
    linears |= {f"{name}.out_proj": (width, width) for name in attentions}
    projections = ("memory", "question", "option_question", "global", "option_context", "option_lexical")
    return (
        {"type_embedding.weight": (3, width)}
        | {f"{name}_projection.weight": (width, hidden) for name in projections}
        | {f"{name}.{part}": (size,) for name, size in norms.items() for part in ("weight", "bias")}
        | {f"{name}.weight": shape for name, shape in linears.items()}
        | {f"{name}.bias": shape[:1] for name, shape in linears.items()}
        | {f"{name}.in_proj_weight": (3 * width, width) for name in attentions}
        | {f"{name}.in_proj_bias": (3 * width,) for name in attentions}
    )


def write_model(folder, config, vocabulary, rng):
    """No weight is left at its initial value, so a dropped bias, gain or clamp changes the logits."""
    tensors = {"prior_logit_scale": 4.75, "joint_logit_scale": 3.0, "residual_gate": 0.5}
    for name, shape in head_shapes(config).items():
        noise = rng.standard_normal(shape, np.float32)
        if len(shape) == 2:
            tensors[name] = noise * (1.3 if "in_proj" in name else 1.0) / shape[1] ** 0.5
        else:
            tensors[name] = 1 + 0.2 * noise if name.endswith("weight") else 0.1 * noise
    folder.mkdir(parents=True, exist_ok=True)
    save_tensors(folder / "joint_head.safetensors", {name: bfloat16_bits(value) for name, value in tensors.items()})
    (folder / "joint_head_config.json").write_text(json.dumps(config))
    shard, table = (
        "model-00001-of-00001.safetensors",
        rng.standard_normal((vocabulary, config["hidden_size"]), np.float32),
    )
    save_tensors(folder / shard, {"lm_head.weight": bfloat16_bits(0.02 * table)})
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": {"lm_head.weight": shard}}))


def option_ids(kind, count):
    return (
        ["true", "false"] if kind == "noul" else [str(i) if kind == "score" else f"option_{i:03}" for i in range(count)]
    )


def schema(plan, vocabulary, rng):
    """One schema's token ids, and its questions with spans counted from the schema's start."""
    end, questions = 6, []
    for index, (kind, count) in enumerate(plan):
        spans = []
        for gap, lengths in [(14, (6, 20)), (10, (8, 20))] + [(5, (8, 20))] * (count - 1):
            spans.append([end + gap, end := end + gap + int(rng.integers(*lengths))])
        question = {"question_id": f"q{index}", "question_type": TYPES.index(kind), "question_span": spans[0]}
        questions.append(question | {"option_spans": spans[1:], "option_ids": option_ids(kind, count)})
    return rng.integers(vocabulary, size=end + 18).tolist(), questions


def hidden_states(tokens, size, rng):
    """bfloat16 values in a float32 array, with a shared offset and a few outlier channels, as LLMs have."""
    channels = np.random.default_rng(size)
    offset, gain = channels.standard_normal(size, np.float32), np.exp(0.3 * channels.standard_normal(size, np.float32))
    offset[channels.choice(size, max(1, size // 512))] = 60
    return from_bfloat16(bfloat16_bits(rng.standard_normal((tokens, size), np.float32) * 2 * gain + offset))


def save_states(path, states, form):
    if form == "npz":
        np.savez(path.with_suffix(".npz"), hidden=states)
        return path.with_suffix(".npz").name
    np.save(path, bfloat16_bits(states).view("V2") if form == "bfloat16" else states.astype(form))
    return path.name


def write_records(folder, parts, size, vocabulary, rng, *, form="float32", shared_schema=True):
    """Write records.jsonl and its states. Several `parts`, each as in `WORKLOADS`, are shuffled together."""
    folder.mkdir(parents=True, exist_ok=True)
    schemas = [schema(plan, vocabulary, rng) for _, _, plan in parts]
    order = rng.permutation(np.repeat(np.arange(len(parts)), [count for count, _, _ in parts]))
    with (folder / "records.jsonl").open("w") as out:
        for index, part in enumerate(order):
            _, state_tokens, plan = parts[part]
            schema_ids, questions = schemas[part] if shared_schema else schema(plan, vocabulary, rng)
            shift = int(rng.integers(*state_tokens))
            ids = rng.integers(vocabulary, size=shift).tolist() + schema_ids
            hidden = save_states(folder / f"{index:05}.npy", hidden_states(len(ids), size, rng), form)
            moved = [
                q | {key: np.add(q[key], shift).tolist() for key in ("question_span", "option_spans")}
                for q in questions
            ]
            out.write(json.dumps({"id": f"r{index}", "hidden": hidden, "input_ids": ids, "questions": moved}) + "\n")
    return folder / "records.jsonl"


QUESTIONS = {
    "team": {"type": "choice", "instructions": "Which team?", "criteria": ["technical", "billing", "Sales", "10", "2"]},
    "urgent": {"type": "noul", "instructions": "Is it urgent?"},
    "refund": {"type": "noul", "instructions": "Is a refund asked for?"},
    "anger": {"type": "score", "instructions": "How angry?", "criteria": ["calm", "curt", "annoyed", "furious"]},
}


def evaluation_rows(records, rng, questions=lambda index: QUESTIONS):
    """Pairs of a prediction and its labels: hard, soft, fractional or absent, with exact ties among the logits."""
    for index in range(records):
        row = {"id": f"r{index}", "state": "", "questions": {name: dict(q) for name, q in questions(index).items()}}
        if rng.random() < 0.9:
            row["category"] = ("email", "chat", "phone")[rng.integers(3)]
        answers = {}
        for name, question in row["questions"].items():
            kind, criteria = question["type"], question.get("criteria", "tf")
            options = sorted(criteria) if kind == "choice" else option_ids(kind, len(criteria))
            truth = np.arange(len(options)) == rng.integers(len(options))
            weights = np.exp(
                (1.5 * rng.standard_normal(len(options)) + 2.5 * truth).round(0 if rng.random() < 0.2 else 6)
            )
            answers[name] = {
                "type": kind,
                "probabilities": dict(zip(options, (weights / weights.sum()).tolist(), strict=True)),
            }
            _add_label(row, name, options, truth, rng)
        yield {"id": row["id"], "answers": answers}, row


def _add_label(row, name, options, truth, rng):
    kind, draw = row["questions"][name]["type"], rng.random()
    value = {"noul": lambda option: option == "true", "score": int, "choice": str}[kind](options[truth.argmax()])
    if draw < 0.15:
        votes = rng.multinomial(4, 0.6 * truth + 0.4 / len(options)).tolist()
        row.setdefault("gold", {})[name] = {"probabilities": {o: v for o, v in zip(options, votes, strict=True) if v}}
    elif draw < 0.25:
        row["questions"][name]["label"] = value
    elif draw < 0.35 and kind == "score":
        row.setdefault("expected", {})[name] = min(value + 0.5, len(options) - 1)
    elif draw < 0.95:
        row.setdefault("expected", {})[name] = value
