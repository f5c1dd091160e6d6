"""`score` against Cloudflare's PyTorch head in float64."""

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

import clef_cli
from tests.support.cases import HARD_STATES, random_case
from tests.support.peers import release_logits
from tests.support.running import assert_logits, logits_of, read_lines
from tests.support.workloads import FLASH, TICKET, write_model, write_records

VOCABULARY = 2000


@pytest.fixture(scope="module")
def flash(tmp_path_factory):
    folder = tmp_path_factory.mktemp("flash")
    write_model(folder, FLASH, VOCABULARY, np.random.default_rng(0))
    return folder, clef_cli.load_model(folder)


def test_a_release_sized_head_on_both_sides_of_the_attention_switch(flash, tmp_path):
    folder, model = flash
    plans = [("noul", 2)], TICKET, [("choice", 60)], [("choice", 77)], [("noul", 2)] * 72
    parts = [(2, (50, 500), plan) for plan in plans] + [(1, (5000, 5001), TICKET)]
    records = write_records(tmp_path, parts, FLASH["hidden_size"], VOCABULARY, np.random.default_rng(1))
    together = list(clef_cli.score(records, model))
    assert_logits(together, release_logits(folder, records))
    alone = [next(clef_cli.score([record], model, hidden_dir=tmp_path)) for record in read_lines(records)]
    np.testing.assert_allclose(logits_of(alone), logits_of(together), rtol=0, atol=2e-5)
    assert clef_cli.inspect(folder)["n_parameters"] == 121_762_820


@pytest.mark.parametrize("name", HARD_STATES)
def test_hard_states_on_a_release_sized_head(flash, tmp_path, name):
    folder, model = flash
    records = write_records(
        tmp_path, [(1, (99, 100), TICKET)], FLASH["hidden_size"], VOCABULARY, np.random.default_rng(2)
    )
    [states] = tmp_path.glob("*.npy")
    np.save(states, HARD_STATES[name](np.load(states)).astype(np.float32))
    assert_logits(clef_cli.score(records, model), release_logits(folder, records))


@pytest.mark.parametrize("seed", range(100, 140))
def test_random_configs_and_schemas(tmp_path, seed):
    records = random_case(tmp_path, seed)
    assert_logits(clef_cli.score(records), release_logits(tmp_path / "model", records))


def test_with_sharp_attention_a_right_port_passes_the_suggested_gate(tmp_path):
    """Query and key weights five times as large, where float32 itself is no longer within 5e-5."""
    write_model(tmp_path, FLASH, VOCABULARY, np.random.default_rng(0))
    tensors = load_file(tmp_path / "joint_head.safetensors")
    for name in (name for name in tensors if name.endswith("in_proj_weight")):
        tensors[name] = torch.cat([5 * tensors[name][: 2 * FLASH["width"]], tensors[name][2 * FLASH["width"] :]])
    save_file(tensors, tmp_path / "joint_head.safetensors")
    records = write_records(
        tmp_path, [(4, (100, 500), TICKET)], FLASH["hidden_size"], VOCABULARY, np.random.default_rng(1)
    )
    predictions = list(clef_cli.score(records))
    for dtype in ("float32", "float64"):
        assert_logits(predictions, release_logits(tmp_path, records, dtype), tolerance=1e-3)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_a_record_may_hold_torch_tensors(case, dtype):
    hidden = torch.from_numpy(case.hidden).to(dtype)[None].requires_grad_()  # the golden states are bfloat16 values
    ids = torch.tensor([case.record["input_ids"]])
    record = case.record | {"hidden": hidden, "input_ids": ids, "attention_mask": torch.ones_like(ids)}
    assert_logits(clef_cli.score([record], case.model), case.expected)
