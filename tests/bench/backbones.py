"""`clef extract` beside the release's own loop, on this processor and on an imitation of one without bfloat16."""

import shutil
import sys

import numpy as np

import clef_cli
from tests.bench.timing import CLEF, header, once, row, timed
from tests.support.running import GOLDEN, logits_of, parse_lines
from tests.support.workloads import FLASH, write_model

SHIPPED = GOLDEN / "shipped"
# Four layers of the size of Qwen3.5-9B's, which has 32: 0.9 billion weights.
LAYERS = {
    "hidden_size": 4096,
    "intermediate_size": 12288,
    "num_hidden_layers": 4,
    "layer_types": ["linear_attention"] * 3 + ["full_attention"],
    "num_attention_heads": 16,
    "num_key_value_heads": 4,
    "vocab_size": 512,
}
ENV = shutil.which("env")
PROCESSORS = {"as it is": [ENV], "AVX2 only": [ENV, "ONEDNN_MAX_CPU_ISA=AVX2", "ATEN_CPU_CAPABILITY=avx2"]}


def prepare(data, seed):
    def write(folder):
        import torch
        import transformers

        torch.manual_seed(seed)
        vision = transformers.AutoConfig.from_pretrained(SHIPPED / "release").vision_config.to_dict()
        config = transformers.Qwen3_5Config(text_config=LAYERS, vision_config=vision)
        write_model(folder / "alone", FLASH | {"hidden_size": LAYERS["hidden_size"]}, 8, np.random.default_rng(seed))
        transformers.AutoModelForImageTextToText.from_config(config, dtype=torch.bfloat16).save_pretrained(folder)
        for path in (*(folder / "alone").glob("joint_head*"), SHIPPED / "release/tokenizer.json"):
            shutil.copyfile(path, folder / path.name)

    return once(data / f"backbone-{seed}", write)


def backbones(data, seed, peers):
    """extract on four requests of about 350 tokens, with and without bfloat16 instructions."""
    model, requests, out = prepare(data, seed), SHIPPED / "requests.jsonl", data / "backbone-records"

    def extract(processor, *flags, model=model):
        command = ["extract", requests, "-o", out, "--model", model, "--device", "cpu", "--overwrite", *flags]
        return timed([*PROCESSORS[processor], *CLEF, *command]), logits_of(clef_cli.score(out / "records.jsonl", model))

    def release(processor):
        timing = timed([*PROCESSORS[processor], sys.executable, "-m", "tests.support.backbones", model, requests])
        records = parse_lines(timing.output.decode())
        return timing, np.array([x for record in records for logits in record.values() for x in logits])

    start, _ = extract("as it is", model=SHIPPED / "release")
    exact = extract("AVX2 only", "--dtype", "float32")
    results = {("as it is", "clef extract"): extract("as it is"), ("AVX2 only", "clef extract"): extract("AVX2 only")}
    results["AVX2 only", "--dtype float32"] = exact
    results["AVX2 only", "--dtype bfloat16"] = extract("AVX2 only", "--dtype", "bfloat16")
    if peers:
        results |= {(processor, "The release's loop"): release(processor) for processor in PROCESSORS}

    size = sum(path.stat().st_size for path in model.glob("model*.safetensors")) / 2**20
    print(f"\nThe checkpoint is {size:,.0f} MB. With a tiny one: {start.seconds:.1f} s and {start.megabytes:,.0f} MB.")
    header("Processor", "Command", "Time (s)", "Less start-up (s)", "Peak MB", "Largest shift from float32")
    for (processor, name), (timing, logits) in sorted(results.items(), key=lambda item: item[0][0]):
        times = f"{timing.seconds:.1f}", f"{timing.seconds - start.seconds:.1f}"
        row(processor, name, *times, f"{timing.megabytes:,.0f}", f"{np.abs(logits - exact[1]).max():.1g}")
