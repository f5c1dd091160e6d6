"""`clef score` on a Q8_0 GGUF with a real-sized vocabulary, beside the same head in safetensors."""

import sys

import numpy as np

from tests.bench.scoring import REPEATS, SIX, prepare
from tests.bench.timing import CLEF, header, once, row, timed
from tests.support.gguf_models import TYPES, llama_cpp_layout, quantised, write_gguf
from tests.support.workloads import load_tensors

TOKENS = 248_320
_DISTINCT_ROWS = 970  # of the table, repeated to fill it
_OPEN = "import gguf, sys; gguf.GGUFReader(sys.argv[1])"


def write_q8_0(path, model, config):
    metadata, tensors = llama_cpp_layout(load_tensors(model / "joint_head.safetensors"), config)
    tensors = {name: quantised(values, TYPES.Q8_0) if values.ndim == 2 else values for name, values in tensors.items()}
    rows = 0.02 * np.random.default_rng(0).standard_normal((_DISTINCT_ROWS, config["hidden_size"]), np.float32)
    tensors["output.weight"] = np.tile(quantised(rows, TYPES.Q8_0)[0], (TOKENS // _DISTINCT_ROWS, 1)), TYPES.Q8_0
    vocabulary = {
        "tokenizer.ggml.tokens": [f"t{i}" for i in range(TOKENS)],
        "tokenizer.ggml.token_type": [1] * TOKENS,
        "tokenizer.ggml.merges": [f"t {i}" for i in range(TOKENS)],
    }
    write_gguf(path, metadata | vocabulary, tensors)


def shipped(data, seed, peers):
    """A release-sized Q8_0 head in a GGUF with 248,320 tokens."""
    model, one = prepare(data, seed, "one", *SIX["one"])
    typical = prepare(data, seed, "typical", *SIX["typical"])[1]
    gguf = once(data / f"gguf-{seed}", lambda to: write_q8_0(to / "q8_0.gguf", model, SIX["one"][0])) / "q8_0.gguf"

    header("Workload", "safetensors (s)", "GGUF (s)", "Ratio", "Target", "safetensors MB", "GGUF MB")
    seconds = {}
    for name, records, target in (("one", one, 3), ("typical", typical, 1.15)):
        plain, packed = (timed([*CLEF, "score", records, "--model", head], repeats=REPEATS) for head in (model, gguf))
        seconds[name] = packed.seconds
        times = plain.seconds, packed.seconds, packed.seconds / plain.seconds, target
        row(name, *(f"{value:.2f}" for value in times), f"{plain.megabytes:.0f}", f"{packed.megabytes:.0f}")
    if peers:
        reader = timed([sys.executable, "-c", _OPEN, gguf])
        print(
            f"\n`gguf.GGUFReader` takes {reader.seconds:.1f} s and {reader.megabytes:.0f} MB to open the file. "
            f"Scoring one record takes {seconds['one'] / reader.seconds:.2f} of that time; the target is 0.20."
        )
