"""`clef score` beside Cloudflare's head, and beside sysone's."""

import io
import json
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

import clef_cli
from tests.bench.timing import (
    CLEF,
    ONNX_PEER,
    PEER,
    drop_from_cache,
    has_bfloat16,
    header,
    last_release,
    once,
    peak_rate,
    row,
    timed,
)
from tests.support.workloads import FLASH, TICKET, WORKLOADS, bfloat16_bits, save_tensors, write_model, write_records

VOCABULARY = 32_768
REPEATS = 3
CHECKED_RECORDS = 4  # against the release in float64, which is slow
SAMPLE = json.loads((Path(__file__).parents[2] / "sample_data/model/joint_head_config.json").read_text())
TYPICAL = [(96, (100, 500), TICKET)]

# name: (config, parts, options of write_records)
SIX = {name: (FLASH, [part], {}) for name, part in WORKLOADS.items()}
VARIED = {
    "hidden size 2048": (FLASH | {"hidden_size": 2048}, TYPICAL, {}),
    "hidden size 5120": (FLASH | {"hidden_size": 5120}, TYPICAL, {}),
    "float16 states": (FLASH, TYPICAL, {"form": "float16"}),
    "bfloat16 states": (FLASH, TYPICAL, {"form": "bfloat16"}),
    "npz states": (FLASH, TYPICAL, {"form": "npz"}),
    "mixed": (FLASH, [(100, *WORKLOADS["short"][1:]), (3, *WORKLOADS["long"][1:]), (10, *WORKLOADS["wide"][1:])], {}),
    "a schema each": (FLASH, TYPICAL, {"shared_schema": False}),
    "20,000 tiny, small head": (SAMPLE, [(20_000, (1, 9), [("noul", 2)])], {"form": "float16"}),
}


def multiply_adds(config, record):
    """The least arithmetic that the fast form needs for one record."""
    h, w, f, heads = (config[key] for key in ("hidden_size", "width", "feedforward", "heads"))
    routing, layers, t = config["routing_layers"], config["layers"], len(record["input_ids"])
    q, o = len(record["questions"]), sum(len(question["option_spans"]) for question in record["questions"])

    def attention(n):
        return min(n * (2 * w * w + 2 * heads * w * t), 2 * w * w * t + 2 * n * w * t)

    per_option = h * w + routing * (2 * w * w + 2 * f * w) + 3 * w * w
    per_question = 2 * h * w + w * w + layers * (6 * w * w + 2 * f * w)
    return (t + 1) * h * w + o * per_option + q * per_question + routing * attention(o) + layers * attention(q)


def prepare(data, seed, name, config, parts, options):
    """A workload's model and records."""
    size = config["hidden_size"]
    model = once(
        data / f"model-{size}-{seed}", lambda to: write_model(to, config, VOCABULARY, np.random.default_rng(seed))
    )
    rng = np.random.default_rng([seed, *name.encode()])
    folder = once(data / f"{name}-{seed}", lambda to: write_records(to, parts, size, VOCABULARY, rng, **options))
    return model, folder / "records.jsonl"


def largest_error(ours, theirs):
    pairs = zip(map(json.loads, ours.splitlines()), map(json.loads, theirs.splitlines()), strict=False)
    return max(
        np.abs(np.subtract(list(mine["answers"][question]["logits"].values()), logits)).max()
        for mine, other in pairs
        for question, logits in other.items()
    )


def peer_commands(model, records):
    graph = once(model / "onnx", lambda to: timed([*ONNX_PEER, "export", model, to / "head.onnx"])) / "head.onnx"
    commands = {"ONNX Runtime": [*ONNX_PEER, "run", model, graph, records]}
    for dtype in ("float32", "bfloat16")[: 1 + has_bfloat16()]:
        commands[f"PyTorch {dtype}"] = [*PEER, "release", model, records, dtype]
    return commands


def table(data, seed, workloads, peers):
    rate, names = peak_rate(), ["ONNX Runtime", "PyTorch float32", "PyTorch bfloat16"]
    print(f"\nPeak float32 rate: {rate / 1e9:.0f} GFLOP/s")
    columns = "Fastest peer", "0.2.0 (s)", "Records/s", "Floor (s)", "1.3 x floor + 0.4", "Peak MB", "Logit error"
    header("Workload", "clef (s)", *names, *columns)
    for name, (config, *rest) in workloads.items():
        model, records = prepare(data, seed, name, config, *rest)
        lines = records.read_text().splitlines(keepends=True)
        floor = 2 * sum(multiply_adds(config, json.loads(line)) for line in lines) / rate
        ours, earlier = alternating([CLEF, last_release(data)], ["score", records, "--model", model])
        seconds, lead, error = {}, "", ""
        if peers:
            seconds = {peer: timed(command).seconds for peer, command in peer_commands(model, records).items()}
            lead = f"{min(seconds.values()) / ours.seconds:.1f}x"
            (first := records.with_name("first.jsonl")).write_text("".join(lines[:CHECKED_RECORDS]))
            error = f"{largest_error(ours.output, timed([*PEER, 'release', model, first, 'float64']).output):.1e}"
        theirs = [f"{seconds[peer]:.1f}" if peer in seconds else "" for peer in names]
        figures = (
            f"{len(lines) / ours.seconds:,.1f}",
            f"{floor:.2f}",
            f"{1.3 * floor + 0.4:.2f}",
            f"{ours.megabytes:.0f}",
        )
        row(name, f"{ours.seconds:.2f}", *theirs, lead, f"{earlier.seconds:.2f}", *figures, error)


def alternating(programs, arguments):
    """Each program's best timing. They take turns, so that a slow minute hurts them alike."""
    rounds = [[timed([*program, *arguments]) for program in programs] for _ in range(REPEATS)]
    return [min(timings) for timings in zip(*rounds, strict=True)]


def six(data, seed, peers):
    """Six workloads on a head of a release's size."""
    table(data, seed, SIX, peers)


def varied(data, seed, peers):
    """Other sizes, dtypes and mixtures, on another seed."""
    table(data, seed + 1, VARIED, peers)


def tenfold(records):
    rows, path = [json.loads(line) for line in records.read_text().splitlines()], records.with_name("tenfold.jsonl")
    path.write_text("".join(json.dumps(one | {"id": i}) + "\n" for i, one in enumerate(rows * 10)))
    return path


def write_full_table(folder):
    rows = bfloat16_bits(0.02 * np.random.default_rng(0).standard_normal((970, FLASH["hidden_size"])))
    save_tensors(folder / "lm_head.safetensors", {"lm_head.weight": np.tile(rows, (256, 1))})  # 248,320 rows


def scaling(data, seed, _peers):
    """Cores, a cold cache, memory, the Python API and start-up."""
    model, records = prepare(data, seed, "typical", *SIX["typical"])
    one = prepare(data, seed, "one", *SIX["one"])[1]
    huge = prepare(data, seed, "huge", FLASH, [(1, (60_700, 60_701), [("choice", 255)])], {"form": "bfloat16"})[1]
    rows = [json.loads(line) for line in records.read_text().splitlines()]
    many = prepare(data, seed, "many", *SIX["many"])[1]
    table = once(data / f"table-{seed}", write_full_table) / "lm_head.safetensors"

    def score(path, *flags, **options):
        return timed([*CLEF, "score", path, "--model", model, *flags], **{"repeats": REPEATS} | options)

    def trace(path, *flags):
        return timed([*CLEF, "trace", path, "--model", model, *flags], repeats=2)

    small, tiny = prepare(data, seed + 1, "20,000 tiny, small head", *VARIED["20,000 tiny, small head"])
    (some := records.with_name("some.jsonl")).write_text("".join(json.dumps(one) + "\n" for one in rows[:32]))
    header("Case", "Seconds", "Peak MB")
    cases = {
        "typical": lambda: score(records),
        "typical, one core": lambda: score(records, cores=1),
        "typical, cold file cache": lambda: score(records, before=lambda: drop_from_cache(records.parent)),
        "reading those files alone, cold": lambda: timed(
            ["/bin/sh", "-c", 'cat "$0"/*.npy > /dev/null', records.parent],
            before=lambda: drop_from_cache(records.parent),
        ),
        "typical, ten times the records": lambda: score(tenfold(records), repeats=1),
        "many, ten times the records": lambda: score(tenfold(many), repeats=1),
        "one": lambda: score(one),
        "one, with a table of 2 GB": lambda: score(one, "--lm-head", table),
        "one, one core": lambda: score(one, cores=1),
        f"one record of {len(json.loads(huge.read_text())['input_ids']):,} tokens, 255 options": lambda: score(huge),
        "20,000 tiny, small head": lambda: timed([*CLEF, "score", tiny, "--model", small], repeats=REPEATS),
        "20,000 tiny, one core": lambda: timed([*CLEF, "score", tiny, "--model", small], repeats=REPEATS, cores=1),
        "clef trace -o, one record": lambda: trace(one, "-o", data / "stages"),
        "clef trace --against, one record": lambda: trace(one, "--against", data / "stages"),
        "clef trace -o, 32 typical records": lambda: trace(some, "-o", data / "stages"),
        "clef trace --against, 32 typical records": lambda: trace(some, "--against", data / "stages"),
        "clef inspect": lambda: timed([*CLEF, "inspect", model], repeats=REPEATS),
        "clef --help": lambda: timed([*CLEF, "--help"], repeats=10),
        "python -c pass": lambda: timed([sys.executable, "-c", "pass"], repeats=10),
    }
    for name, measure in cases.items():
        timing = measure()
        row(name, f"{timing.seconds:.2f}", f"{timing.megabytes:.0f}")

    loaded = clef_cli.load_model(model)
    arrays = [one | {"hidden": np.load(records.parent / one["hidden"])} for one in rows]
    for name, source in {"typical": records, "typical, arrays in memory": arrays, "one record": arrays[:1]}.items():
        times = []
        for _ in range(REPEATS):
            start = time.perf_counter()
            list(clef_cli.score(source, loaded))
            times.append(time.perf_counter() - start)
        row(f"Python API, model loaded: {name}", f"{min(times):.3f}", "")
    row("One record through an open pipe", f"{pipe_latency(model, records.parent, rows[0]):.3f}", "")


def pipe_latency(model, folder, record):
    """From writing a record to `clef score -` until its answer comes."""
    command, times = [*CLEF, "score", "-", "--model", model, "--hidden-dir", folder], []
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as process:
        answers = io.BufferedReader(process.stdout)
        for number in range(1 + REPEATS):
            start = time.perf_counter()
            process.stdin.write(json.dumps(record | {"id": number}).encode() + b"\n")
            answers.readline()
            times.append(time.perf_counter() - start)
        process.stdin.close()
    return min(times)


def compact(data, seed, _peers):
    """10,000 questions on sysone's compact head."""
    from tests.support.compact_models import write_compact_model, write_compact_records

    header("Compact head, 10,000 questions", "clef (s)", "sysone peer", "Logit error")
    four = [*TICKET, ("noul", 2)]
    for hidden_size, layers, plans in (
        (576, 1, [four] * 2500),
        (1024, 2, [four] * 2500),
        (576, 1, [[q] for q in four] * 2500),
    ):

        def write(to, hidden_size=hidden_size, layers=layers, plans=plans):
            write_compact_model(to, hidden_size, hidden_size // 2, layers, seed)
            write_compact_records(to, plans, hidden_size, seed)

        folder = once(data / f"compact-{hidden_size}-{len(plans)}-{seed}", write)
        ours = timed([*CLEF, "score", folder / "records.jsonl", "--model", folder], repeats=REPEATS)
        peer = timed([*PEER, "compact", folder, folder / "records.jsonl"], repeats=2)
        name = f"hidden size {hidden_size}, head_layers {layers}, {len(plans):,} records"
        ratio = f"{peer.seconds:.1f} s, {peer.seconds / ours.seconds:.1f}x"
        row(name, f"{ours.seconds:.2f}", ratio, f"{largest_error(ours.output, peer.output):.1e}")
