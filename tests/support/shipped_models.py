"""The tiny release in tests/golden/shipped, fine-tunes of it, and its logits for any weights."""

import json
import shutil

import numpy as np

import clef_cli
from tests.support.plain_head import PlainHead
from tests.support.running import GOLDEN, read_lines
from tests.support.workloads import bfloat16_bits, load_tensors, save_tensors

SHIPPED = GOLDEN / "shipped"
RELEASE, RECORDS = SHIPPED / "release", SHIPPED / "records.jsonl"
CONFIG = json.loads((RELEASE / "joint_head_config.json").read_text())
HEAD = load_tensors(RELEASE / "joint_head.safetensors")
BACKBONE = load_tensors(RELEASE / "model.safetensors")
TABLE = BACKBONE["lm_head.weight"]


class _Oracle(PlainHead):
    def __init__(self, head, table):
        self.config, self.table = CONFIG, table.astype(np.float64)
        self.w = {name: values.astype(np.float64) for name, values in head.items()}


def plain_logits(head=HEAD, table=TABLE):
    oracle = _Oracle(head, table)
    return [oracle(record, np.load(SHIPPED / record["hidden"])) for record in read_lines(RECORDS)]


def score(model, **parts):
    return list(clef_cli.score(RECORDS, clef_cli.load_model(model, **parts)))


def write_json(path, fields):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(fields))


def save_bfloat16(path, tensors):
    save_tensors(path, {name: bfloat16_bits(values) for name, values in tensors.items()})


def write_tuned_head(folder):
    """A head that is not the release's, with no config."""
    folder.mkdir(parents=True, exist_ok=True)
    head = HEAD | {"field_norm.bias": -HEAD["field_norm.bias"]}
    save_bfloat16(folder / "joint_head.safetensors", head)
    return head


def write_adapter(folder, base=None, module="layers.1.mlp.up_proj", seed=0):
    write_json(folder / "adapter_config.json", {"peft_type": "LORA", "r": 2, "base_model_name_or_path": base})
    values = np.random.default_rng(seed).standard_normal((2, 256), np.float32)
    save_tensors(folder / "adapter_model.safetensors", {f"base_model.model.{module}.lora_A.weight": values})


def write_merged(folder):
    """The release with a rank-1 change to one matrix, and another head."""
    shutil.copytree(RELEASE, folder)
    write_tuned_head(folder)
    name = next(name for name in BACKBONE if name.endswith("q_proj.weight"))
    rng = np.random.default_rng(0)
    change = np.outer(*(0.01 * rng.standard_normal(size) for size in BACKBONE[name].shape))
    save_bfloat16(folder / "model.safetensors", BACKBONE | {name: BACKBONE[name] + change})
    return folder
