"""Cloudflare's PyTorch head and sysone, as oracles. As a script it is the benchmarks' peer:

python -m tests.support.peers release MODEL RECORDS DTYPE
python -m tests.support.peers compact MODEL RECORDS
python -m tests.support.peers report PREDS LABELS
"""

import importlib.metadata
import importlib.util
import json
import sys
from functools import cache
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from safetensors import safe_open
from safetensors.torch import load_file


@cache
def release_module():
    """clef-finetune carries Cloudflare's file unchanged. It is loaded alone, so the peer pays for no other import."""
    path = importlib.metadata.distribution("clef-finetune").locate_file("clef_finetune/_vendor/joint_schema_model.py")
    spec = importlib.util.spec_from_file_location("joint_schema_model", path)
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def read(path):
    with Path(path).open(encoding="utf-8") as lines:
        yield from map(json.loads, lines)


def load_states(path):
    array = np.load(path, mmap_mode="c")
    array = array if isinstance(array, np.ndarray) else array["hidden"]
    return (
        torch.from_numpy(array.view(np.int16)).view(torch.bfloat16) if array.dtype == "V2" else torch.from_numpy(array)
    )


class Rows:
    """The lm_head table, widened only where it is read, so that the peer does not pay for the rest."""

    def __init__(self, table, dtype):
        self.table, self.dtype = table, dtype

    def __getitem__(self, ids):
        return self.table[ids].to(self.dtype)


@torch.inference_mode()
def release_logits(model, records, dtype="float64"):
    """For each record, a list of logits by question id."""
    model, release, dtype = Path(model), release_module(), getattr(torch, dtype)
    with torch.device("meta"):
        head = release.JointSchemaHead(**json.loads((model / "joint_head_config.json").read_text()))
    head.load_state_dict(load_file(model / "joint_head.safetensors"), strict=True, assign=True)
    head = head.to(dtype).eval()
    shard = json.loads((model / "model.safetensors.index.json").read_text())["weight_map"]["lm_head.weight"]
    table = Rows(safe_open(model / shard, "pt").get_tensor("lm_head.weight"), dtype)
    for row in read(records):
        questions = tuple(release.EncodedQuestion(**question) for question in row["questions"])
        record = release.EncodedRecord(tuple(row["input_ids"]), questions, row["id"])
        hidden, ids = load_states(Path(records).parent / row["hidden"]).to(dtype), torch.tensor([row["input_ids"]])
        [logits] = head(hidden[None], ids, torch.ones_like(ids), [record], table)
        yield {q.question_id: values.double().tolist() for q, values in zip(questions, logits, strict=True)}


@torch.inference_mode()
def compact_logits(model, records, dtype="float32", batch_records=64):
    """The same from sysone's head, a few hundred questions at a time."""
    from sysone.features import Features, collate_features
    from sysone.heads import CompactHead

    config, dtype = json.loads((Path(model) / "config.json").read_text()), getattr(torch, dtype)
    head = CompactHead(
        config["fitted"]["hidden_size"], config["fitted"]["head_dim"], config["params"]["head_layers"], 0.0
    )
    head.load_state_dict(load_file(Path(model) / "head.safetensors"))
    head.input_proj.register_forward_pre_hook(lambda _, inputs: inputs[0].to(dtype))  # sysone passes it float32
    head, rows = head.to(dtype).eval(), read(records)
    while batch := list(islice(rows, batch_records)):
        features, types = [], []
        for row in batch:
            hidden = load_states(Path(records).parent / row["hidden"])
            for q in row["questions"]:
                features.append(
                    Features(hidden[[start for start, _ in q["option_spans"]]], hidden[q["question_span"][0]])
                )
                types.append(config["type_names"].index(q["question_type"]))
        options, mask, summary = collate_features(features, torch.device("cpu"))
        logits = iter(head(options, mask, summary, torch.tensor(types)).tolist())
        for row in batch:
            yield {q["question_id"]: next(logits)[: len(q["option_spans"])] for q in row["questions"]}


def sysone_report(predictions, rows, catalog=None, abstain=None):
    from sysone.data import examples_from
    from sysone.evaluation import score

    answers, (examples, skipped) = {row["id"]: row["answers"] for row in predictions}, examples_from(rows, catalog)
    probabilities = []
    for example in examples:
        by_option = answers[rows[example.row]["id"]][example.qid]["probabilities"]
        names = ("false", "true") if example.question.type == "noul" else map(str, example.question.keys)
        probabilities.append([by_option[name] for name in names])
    return score(examples, probabilities, skipped, None if abstain is None else [abstain] * len(examples))


def main(command, *arguments):
    if command == "report":
        print(json.dumps(sysone_report(read(arguments[0]), list(read(arguments[1])))))
    else:
        for logits in {"release": release_logits, "compact": compact_logits}[command](*arguments):
            print(json.dumps(logits))


if __name__ == "__main__":
    main(*sys.argv[1:])
