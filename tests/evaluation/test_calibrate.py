import json

import numpy as np
import pytest

import clef_cli
from clef_cli.evaluation.calibration.thresholds import guaranteed_threshold
from tests.support.cases import noul, single_question
from tests.support.running import SAMPLE, assert_mentions, clef, clef_json, parse_lines, refusal

VERSION_1 = {
    "format": "clef-calibration",
    "version": 1,
    "model": None,
    "temperatures": {"choice": 2.0},
    "target_accuracy": 0.9,
    "thresholds": {"team": 0.5, "urgent": None},
}


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def overconfident(count, factor, seed=0):
    rng = np.random.default_rng(seed)
    log_odds = rng.normal(0, 2.5, count)
    answers = ({"type": "noul", "logits": {"true": factor * x, "false": 0}} for x in log_odds.tolist())
    return single_question(*zip(answers, (rng.random(count) < sigmoid(log_odds)).tolist(), strict=True))


def test_the_temperature_minimises_log_loss_and_gains_on_held_out_records():
    rows = overconfident(3000, 3)
    result = clef_cli.calibrate(*rows)
    best = result["calibration"]["temperatures"]["noul"]
    assert best == pytest.approx(3, rel=0.1)
    losses = [
        clef_cli.evaluate(*rows, calibration=result["calibration"] | {"temperatures": {"noul": t}})["overall"][
            "log_loss"
        ]
        for t in (best, best * 0.999, best * 1.001)
    ]
    assert losses[0] < min(losses[1:])
    assert losses[0] < result["after"]["overall"]["log_loss"] < result["before"]["overall"]["log_loss"]


def test_too_few_labels_and_bounds_are_reported(files, tmp_path):
    output = "-o", tmp_path / "c.json"
    table = clef("calibrate", *files(*overconfident(49, 3)), *output, "--target-accuracy", 0.99).stdout
    assert_mentions(table, "needs 50 labelled questions", "at least 299 accepted answers")
    saved = json.loads(output[1].read_text())
    assert (saved["temperatures"], saved["thresholds"]) == ({}, {"q": None})
    for label, bound in ((True, 0.05), (False, 50)):
        fit = clef_cli.calibrate(*single_question(*[(noul(0.7), label)] * 50))["temperatures"]["noul"]
        assert (fit["temperature"], "bound" in fit["note"]) == (bound, True)


@pytest.mark.parametrize(("count", "label", "accepted"), [(299, True, True), (298, True, False), (999, 0.5, False)])
def test_99_percent_takes_299_answers_that_are_wholly_right(count, label, accepted):
    rows = single_question(*[(noul(0.9 if label is True else 0.5), True)] * count)
    result = clef_cli.calibrate(*rows, target_accuracy=0.99)
    assert clef_cli.evaluate(*rows, calibration=result["calibration"])["overall"]["coverage"] == accepted


@pytest.mark.parametrize(
    ("accuracy_at", "least_coverage"),
    [(lambda confidence: confidence, 0.75), (lambda confidence: np.full_like(confidence, 0.899), 0)],
    ids=["a calibrated model", "a model that is always just short"],
)
def test_thresholds_keep_their_guarantee_and_stay_useful(accuracy_at, least_coverage):
    rng, target, fits = np.random.default_rng(0), 0.9, 600
    population = np.sort(sigmoid(abs(rng.normal(0, 2.5, 400_000))))[::-1]
    accuracy = np.cumsum(accuracy_at(population)) / np.arange(1, len(population) + 1)
    accepted = []
    for _ in range(fits):
        confidence = sigmoid(abs(rng.normal(0, 2.5, 1500)))
        threshold = guaranteed_threshold(confidence, rng.random(1500) < accuracy_at(confidence), target)
        accepted.append(0 if threshold is None else np.count_nonzero(population >= threshold))
    assert sum(size > 0 and accuracy[size - 1] < target for size in accepted) <= 0.05 * fits
    assert np.median(accepted) >= least_coverage * np.count_nonzero(accuracy >= target)


def test_one_early_mistake_does_not_end_the_search():
    confidence = np.linspace(0.999, 0.9, 200)
    assert guaranteed_threshold(confidence, np.arange(200) != 50, 0.95) == confidence[-1]


def test_a_calibration_replaces_stored_abstentions():
    rows = single_question((noul(0.9, abstained=True), True))
    assert clef_cli.evaluate(*rows, calibration=VERSION_1 | {"thresholds": None})["overall"]["n"] == 1


def test_a_version_1_file_is_applied_to_raw_logits_once(tmp_path):
    (file := tmp_path / "c.json").write_text(json.dumps(VERSION_1))
    raw, applied = (clef("score", SAMPLE / "records.jsonl", *flags).stdout for flags in ([], ["--calibration", file]))
    for before, after in zip(parse_lines(raw), parse_lines(applied), strict=True):
        was, now = before["answers"], after["answers"]
        roots = np.sqrt(list(was["team"]["probabilities"].values()))
        assert list(now["team"]["probabilities"].values()) == pytest.approx(roots / roots.sum())
        assert now["team"]["logits"] == was["team"]["logits"]
        assert now["team"]["abstained"] == (now["team"]["confidence"] < 0.5)
        assert [now[name] for name in ("urgent", "anger")] == [
            was[name] | {"abstained": True} for name in ("urgent", "anger")
        ]
    runs = (raw, ["--calibration", file]), (applied, []), (applied, ["--calibration", file])
    reports = [clef_json("eval", "-", SAMPLE / "labels.jsonl", *flags, stdin=text)["overall"] for text, flags in runs]
    assert reports[0] == pytest.approx(reports[1]) == reports[2]


def test_a_calibration_for_another_head_is_refused(tmp_path):
    (file := tmp_path / "c.json").write_text(json.dumps(VERSION_1 | {"model": "sha256:000000000000"}))
    assert "fitted for the head" in refusal("score", SAMPLE / "records.jsonl", "--calibration", file)
    with pytest.raises(clef_cli.ClefError, match="fitted for the head"):
        clef_cli.evaluate(clef_cli.score(SAMPLE / "records.jsonl"), SAMPLE / "labels.jsonl", calibration=file)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 3}, "version 3"),
        ({"threshold": {}}, "unknown keys"),
        ({"format": None}, "not a calibration"),
        ({"temperatures": {"noul": 0}}, "positive"),
        ({"temperatures": {"bool": 1}}, "noul, choice or score"),
        ({"thresholds": {"q": "0.5"}}, "from 0 to 1"),
    ],
)
def test_a_bad_calibration(change, message):
    with pytest.raises(clef_cli.ClefError, match=message):
        clef_cli.evaluate(*single_question((noul(0.9), True)), calibration=VERSION_1 | change)
