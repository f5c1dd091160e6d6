"""The compact head, and whole sysone models, against sysone."""

import json
import shutil

import numpy as np
import pytest
from sysone import DecoderModel

import clef_cli
from clef_cli.schema.provenance import Provenance
from sample_data import tickets
from tests.support.compact_models import write_compact_model, write_compact_records
from tests.support.peers import compact_logits
from tests.support.running import GOLDEN, SAMPLE, assert_holds, assert_logits, clef, refusal, write_lines
from tests.support.workloads import TICKET


@pytest.mark.parametrize("layers", [0, 1, 2])
@pytest.mark.parametrize("head_dim", [16, 128, 200, 288, 331])
def test_the_compact_head(tmp_path, layers, head_dim):
    write_compact_model(tmp_path, 96, head_dim, layers, seed=head_dim)
    records = write_compact_records(tmp_path, [TICKET, [("choice", 255), ("noul", 2)], [("score", 11)], TICKET * 5], 96)
    assert_logits(clef_cli.score(records), compact_logits(tmp_path, records, "float64"))


@pytest.mark.parametrize("layout", ["parallel", "sequential"])
def test_extract_score_and_eval_are_predict_and_evaluate(tmp_path, layout):
    options = {
        "num_layers": 3,
        "tuning": "head",
        "epochs": 3,
        "validation_fraction": 0.5,
        "device": "cpu",
        "verbose": False,
    }
    trained = DecoderModel("HuggingFaceTB/SmolLM2-135M-Instruct", layout=layout, **options).fit(tickets.training(110))
    assert set(trained.temperatures_.values()) != {1.0}
    trained.save(tmp_path / "model")
    requests = tickets.held_out()[:8]
    clef("extract", write_lines(tmp_path / "requests.jsonl", requests), "-o", tmp_path, "--device", "cpu")
    predictions = list(clef_cli.score(tmp_path / "records.jsonl"))
    made = Provenance.read(predictions[0]["provenance"])
    assert (made.head, made.adapter) == (predictions[0]["model"], None)

    # sysone rounds its vectors to bfloat16, so it gives the same ones only for the same batch: a request at a time.
    for request, prediction in zip(requests, predictions, strict=True):
        [response] = trained.predict([request])
        assert prediction["usage"]["input_tokens"] == response["usage"]["input_tokens"]
        for name, answer in response["answers"].items():
            ours = prediction["answers"][name]["probabilities"]
            assert ours == pytest.approx(answer["probabilities"], abs=5e-5 + 1e-6)  # it rounds to four decimals
        assert_holds(clef_cli.evaluate([prediction], [request]), trained.evaluate([request]), 1e-5)
    overall = clef_cli.evaluate(predictions, tmp_path / "records.jsonl")["overall"]
    np.testing.assert_allclose(list(overall.values()), list(trained.evaluate(requests)["overall"].values()), atol=1e-3)


def test_a_foreign_architecture_is_never_imported(tmp_path):
    folder = shutil.copytree(GOLDEN / "compact", tmp_path / "model")
    config = json.loads((folder / "config.json").read_text()) | {"architecture": "custom:Architecture"}
    (folder / "config.json").write_text(json.dumps(config))
    assert "never runs code" in refusal("extract", SAMPLE / "requests.jsonl", "-o", tmp_path / "out", "--model", folder)
