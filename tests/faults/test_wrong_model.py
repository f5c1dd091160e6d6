"""Nothing is scored with another model than the one that was asked for. tests/parity has the cases that need torch."""

import shutil

import numpy as np
import pytest

import clef_cli
from clef_cli import ClefError
from clef_cli.checkpoint.fingerprints import adapter_fingerprint, backbone_fingerprint
from clef_cli.checkpoint.folders import LocalFolder
from tests.support.running import read_lines
from tests.support.shipped_models import RECORDS, RELEASE, SHIPPED, write_adapter, write_json, write_tuned_head


def states_of_the_release(**changes):
    made = {"backbone": backbone_fingerprint(LocalFolder(RELEASE)), "head": clef_cli.load_model(RELEASE).fingerprint}
    return [record | {"provenance": made | changes} for record in read_lines(RECORDS)]


def score(records, model):
    return list(clef_cli.score(records, model, hidden_dir=SHIPPED))


def test_an_adapter_is_missed_even_if_training_left_the_head_as_it_was(tmp_path):
    shutil.copyfile(RELEASE / "joint_head.safetensors", tmp_path / "joint_head.safetensors")
    write_adapter(tmp_path / "adapter", str(RELEASE))
    for adapter in (None, "sha256:another"):
        with pytest.raises(ClefError, match="made without the adapter"):
            score(states_of_the_release(adapter=adapter), tmp_path)
    assert score(states_of_the_release(adapter=adapter_fingerprint(tmp_path / "adapter")), tmp_path)


def test_so_is_one_that_the_fine_tune_has_lost(tmp_path):
    write_tuned_head(tmp_path)
    write_json(tmp_path / "train_config.json", {"model": {"path": str(RELEASE)}, "lora": {"r": 2}})
    with pytest.raises(ClefError, match="made without the adapter"):
        score(states_of_the_release(), tmp_path)


def test_a_hidden_file_is_no_model(tmp_path):
    shutil.copyfile(SHIPPED / "mixed.gguf", tmp_path / "model.gguf")
    (tmp_path / "._model.gguf").write_bytes(np.arange(64, dtype=np.uint8).tobytes())
    assert clef_cli.load_model(tmp_path).fingerprint == clef_cli.load_model(SHIPPED / "mixed.gguf").fingerprint
