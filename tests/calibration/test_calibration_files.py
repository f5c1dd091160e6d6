"""One calibration file means one thing wherever it is applied, or it is refused."""

import json
from copy import deepcopy

import numpy as np
import pytest

import clef_cli
from clef_cli.schema.calibration import read_calibration
from tests.support.cases import noul, single_question
from tests.support.running import GOLDEN, SAMPLE, read_lines
from tests.support.simulations import distorted, logged, rare, softmax

VERSION_1 = {
    "format": "clef-calibration",
    "version": 1,
    "model": None,
    "temperatures": {"choice": 2.0},
    "target_accuracy": 0.9,
    "thresholds": {"team": 0.5, "urgent": None},
}
VERSION_2 = VERSION_1 | {"version": 2, "input": "either"}
STATES = {"backbone": "sha256:b", "adapter": None, "tokenizer": "sha256:t", "dtype": "bfloat16", "head": "sha256:h"}
RECORDS, LABELS = SAMPLE / "records.jsonl", SAMPLE / "labels.jsonl"


def scored(records=RECORDS, **keywords):
    return list(clef_cli.score(records, **keywords))


def changed(predictions, change):
    """The predictions with each answer passed through `change`."""
    return [row | {"answers": {name: change(one) for name, one in row["answers"].items()}} for row in predictions]


def without_logits(answer):
    return {key: value for key, value in answer.items() if key != "logits"}


def tempered(temperature):
    def change(answer):
        p = softmax(np.array(list(answer["logits"].values())) / temperature)
        return answer | {"probabilities": dict(zip(answer["logits"], p.tolist(), strict=True))}

    return change


def measured(predictions, labels, calibration=None):
    return clef_cli.evaluate(predictions, labels, calibration=calibration)["overall"]


@pytest.mark.parametrize("case", read_lines(GOLDEN / "calibration_1/results.jsonl"))
def test_a_version_1_file_gives_the_results_of_the_release_that_wrote_it(case):
    rows = GOLDEN / "calibration_1/preds.jsonl", GOLDEN / "calibration_1/labels.jsonl"
    for file in (case["calibration"], read_calibration(case["calibration"]).to_json()):
        report = clef_cli.evaluate(*rows, calibration=file)
        assert report["signature"]["calibration"] == case["fingerprint"]
        for question, metrics in case["by_question"].items():
            assert {name: report["by_question"][question][name] for name in metrics} == pytest.approx(
                metrics, rel=1e-14
            )


def test_a_version_1_file_is_applied_to_raw_logits_once():
    raw, applied = scored(), scored(calibration=VERSION_1)
    for before, after in zip(raw, applied, strict=True):
        was, now = before["answers"], after["answers"]
        roots = np.sqrt(list(was["team"]["probabilities"].values()))
        assert list(now["team"]["probabilities"].values()) == pytest.approx(roots / roots.sum())
        assert now["team"]["logits"] == was["team"]["logits"]
        assert now["team"]["abstained"] == (now["team"]["confidence"] < 0.5)
        assert [now[name] for name in ("urgent", "anger")] == [
            was[name] | {"abstained": True} for name in ("urgent", "anger")
        ]
    expected = pytest.approx(measured(raw, LABELS, VERSION_1))
    assert measured(applied, LABELS) == expected
    only_logits = changed(applied, lambda answer: {key: answer[key] for key in ("type", "logits")})
    for predictions in (applied, changed(applied, without_logits), only_logits, applied[:9] + raw[9:]):
        assert measured(predictions, LABELS, VERSION_1) == expected


def test_a_scaling_is_the_formula_of_the_manual():
    file = VERSION_2 | {"thresholds": None, "temperatures": {}}
    file["questions"] = {"q": {"temperature": 2, "floor": 0.01, "biases": {"false": 0, "true": np.log(2.5)}}}
    rows = single_question((noul(0), True))
    assert measured(*rows, file)["log_loss"] == pytest.approx(-np.log(0.25 / 1.25))


@pytest.mark.parametrize("source", ["logits", "probabilities"])
def test_score_and_eval_agree_whatever_the_order_of_the_options(source):
    """This model has temperatures of its own, and puts false before true."""
    records = read_lines(GOLDEN / "compact/records.jsonl")[:1]
    keywords = {"model": GOLDEN / "compact", "hidden_dir": GOLDEN / "compact"}
    [raw] = scored(records, **keywords)
    biases = dict(zip(raw["answers"]["q0"]["logits"], [0.5, -1, 0, 2, 0.1, 0.2], strict=True))
    own = {"q0": {"temperature": 0.7, "biases": biases}, "q1": {"temperature": 2, "biases": {"true": 3, "false": 0}}}
    file = VERSION_2 | {
        "input": source,
        "questions": own,
        "thresholds": {"q0": 0, "q1": 0, "q2": 1},
        "cuts": {"q1": 0.6},
    }
    [applied] = scored(records, calibration=file, **keywords)
    given = np.array(list(raw["answers"]["q0"][source].values()))
    expected = softmax((given if source == "logits" else np.log(given)) / 0.7 + list(biases.values()))
    assert list(applied["answers"]["q0"]["probabilities"].values()) == pytest.approx(expected)
    assert applied["answers"]["q2"] == raw["answers"]["q2"] | {"abstained": True}
    assert applied["answers"]["q1"]["decision"] is (applied["answers"]["q1"]["noul"] >= 0.6) is True

    labels = [{"id": "r0", "expected": {"q0": "option_001", "q1": False, "q2": 0}}]
    expected = pytest.approx(measured([raw], labels, file))
    assert measured([applied], labels) == measured([applied], labels, file) == expected


@pytest.mark.parametrize(("kept", "source"), [(lambda answer: answer, "logits"), (without_logits, "probabilities")])
def test_a_fit_on_a_models_own_temperature_means_the_same_with_logits(kept, source):
    raw, labels = logged(600, q=distorted(3, temperature=4))
    own = changed(raw, tempered(1.5))
    result = clef_cli.calibrate(changed(own, kept), labels, target_accuracy=0.8)
    file, fit = result["calibration"], result["thresholds"]["q"]
    assert file["input"] == source
    applied = measured(own, labels, file)
    assert (applied["coverage"], applied["accuracy"]) == pytest.approx((fit["coverage"], fit["accuracy"]))
    if source == "logits":
        with pytest.raises(clef_cli.ClefError, match=r"record 'r0', question 'q': .* this answer has no logits"):
            measured(changed(own, without_logits), labels, file)
    else:
        assert applied == measured(changed(own, kept), labels, file)


def test_a_fit_on_plain_logits_applies_to_their_probabilities():
    raw, labels = logged(300, q=distorted(3, temperature=2))
    file = clef_cli.calibrate(raw, labels)["calibration"]
    plain = changed(changed(raw, tempered(1)), without_logits)
    assert measured(plain, labels, file) == pytest.approx(measured(raw, labels, file))


@pytest.mark.parametrize(("fitted_at", "applied_at"), [(3, 1), (1, 3)])
def test_predictions_that_were_calibrated_without_saying_so(fitted_at, applied_at):
    """They need no fit, yet the threshold must accept the same answers when it meets the same logits."""
    raw, labels = logged(500, q=distorted(3, temperature=fitted_at))
    result = clef_cli.calibrate(changed(raw, tempered(fitted_at)), labels, target_accuracy=0.85)
    assert result["questions"]["q"]["method"] == "none"
    fit, applied = (
        result["thresholds"]["q"],
        measured(changed(raw, tempered(applied_at)), labels, result["calibration"]),
    )
    assert (applied["coverage"], applied["accuracy"]) == pytest.approx((fit["coverage"], fit["accuracy"]))
    assert 0 < fit["coverage"] < 1


def test_a_fit_of_nothing_to_tempered_predictions_gives_raw_ones_what_it_reported():
    raw, labels = logged(300, q=distorted(3, temperature=3))
    result = clef_cli.calibrate(changed(raw, tempered(3)), labels)
    assert result["questions"]["q"]["method"] == "none"
    assert measured(raw, labels, result["calibration"]) == pytest.approx(result["after"]["overall"])


def test_a_cut_needs_the_probability_of_true():
    rows = [{"id": 1, "question": "q", "type": "noul", "choice": "false", "confidence": 0.6, "label": True}]
    with pytest.raises(clef_cli.ClefError, match="has only the top one"):
        measured(rows, None, VERSION_2 | {"cuts": {"q": 0.3}})
    with pytest.raises(clef_cli.ClefError, match=r"takes a noul that has labels and P\(true\)"):
        clef_cli.calibrate(rows, target_recall={"q": 0.5}, distinct=True)


def test_probabilities_that_no_temperature_explains_get_no_guarantee():
    predictions, labels = logged(40, q=distorted(2))
    for answer in (row["answers"]["q"] for row in predictions):
        top, other = sorted(answer["logits"], key=answer["logits"].get, reverse=True)
        answer["probabilities"] = {top: 0.9, other: 0.1}
    assert clef_cli.calibrate(predictions, labels)["calibration"]["questions"] == {}
    with pytest.raises(clef_cli.ClefError, match="not the softmax of the logits"):
        clef_cli.calibrate(predictions, labels, target_accuracy=0.6)


def test_calibrated_predictions_take_no_second_calibration():
    applied = scored(calibration=VERSION_1)
    with pytest.raises(clef_cli.ClefError, match="must be fitted to the model's own"):
        clef_cli.calibrate(applied, LABELS)
    other = VERSION_1 | {"temperatures": {"noul": 2}}
    with pytest.raises(clef_cli.ClefError, match="cannot be undone"):
        measured(applied, LABELS, other)
    whole = other | {"temperatures": {"choice": 3, "score": 3, "noul": 3}}
    assert measured(applied, LABELS, whole) == measured(scored(), LABELS, whole)


def test_a_calibration_replaces_stored_abstentions_and_decisions():
    rows, named = single_question((noul(0.9, abstained=True, decision=False), True)), {"decision": "decision"}
    assert clef_cli.evaluate(*rows, field=named, abstain=0)["overall"]["accuracy"] == 0
    calibrated = clef_cli.evaluate(*rows, field=named, calibration=VERSION_1 | {"thresholds": None})
    assert calibrated["overall"]["accuracy"] == 1
    assert clef_cli.calibrate(*rows, field=named)["before"]["overall"]["accuracy"] == 1


def test_a_threshold_and_a_cut_take_their_own_value():
    rows = single_question((noul(0.75), True))
    found = measured(*rows, VERSION_2 | {"thresholds": {"q": 0.75}, "cuts": {"q": 0.75}})
    assert (found["coverage"], found["accuracy"]) == (1, 1)


@pytest.mark.parametrize(
    "part", [{"cuts": {"team": 0.5}}, {"questions": {"team": {"temperature": 1, "biases": {"billing": 1, "sales": 0}}}}]
)
def test_a_question_that_has_changed_is_refused(part):
    with pytest.raises(clef_cli.ClefError, match=r"question 'team': the calibration was fitted for .* but this is a"):
        measured(scored(), LABELS, VERSION_2 | part)


def test_a_calibration_for_another_config_is_refused_but_a_version_1_file_applies(tmp_path):
    file = clef_cli.calibrate(scored(), LABELS)["calibration"]
    config = json.loads((SAMPLE / "model/joint_head_config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(config | {"heads": 2 * config["heads"]}))
    other = clef_cli.load_model(SAMPLE / "model", config=tmp_path / "config.json")
    with pytest.raises(clef_cli.ClefError, match="fitted for the head's config"):
        scored(model=other, calibration=file)
    with pytest.raises(clef_cli.ClefError, match="fitted for the head's config"):
        measured(scored(model=other), LABELS, file)
    assert len(scored(model=other, calibration=VERSION_1 | {"model": file["model"]})) == 24


def test_a_calibration_for_another_head_is_refused():
    file = VERSION_1 | {"model": "sha256:000000000000"}
    with pytest.raises(clef_cli.ClefError, match="fitted for the head"):
        scored(calibration=file)
    with pytest.raises(clef_cli.ClefError, match="fitted for the head"):
        measured(scored(), LABELS, file)


@pytest.mark.parametrize(
    ("fitted", "applied", "message"),
    [
        ({"provenance": STATES}, {"provenance": STATES | {"backbone": "sha256:q"}}, "with backbone sha256:q"),
        ({"provenance": STATES}, {"provenance": STATES | {"adapter": "sha256:a"}}, "with adapter none"),
        ({"provenance": STATES}, {"provenance": STATES | {"dtype": "float16"}}, "with dtype float16"),
        ({"model": "clef"}, {"model": "clef-flash"}, "the model clef, not for the model clef-flash"),
        ({"provenance": STATES}, {"provenance": STATES | {"head": None}}, None),
        ({"provenance": STATES}, {}, None),
        ({}, {"provenance": STATES, "config": "sha256:c"}, None),
        ({"model": "clef"}, {"model": "sha256:h"}, None),
    ],
)
def test_origins_must_agree_where_both_say_something(fitted, applied, message):
    predictions, labels = logged(2, q=distorted(2))
    file = clef_cli.calibrate([row | fitted for row in predictions], labels)["calibration"]
    others = [row | applied for row in predictions]
    if message is None:
        assert measured(others, labels, file)["n"] == 2
        return
    with pytest.raises(clef_cli.ClefError, match=message):
        measured(others, labels, file)
    with pytest.raises(clef_cli.ClefError, match="a calibration is for one model"):
        clef_cli.calibrate([predictions[0] | fitted, others[1]], labels)


def test_score_refuses_states_from_another_backbone():
    records = [row | {"provenance": STATES | {"head": None}} for row in read_lines(RECORDS)]
    keywords = {"model": SAMPLE / "model", "hidden_dir": SAMPLE}
    file = clef_cli.calibrate(scored(records, **keywords), LABELS)["calibration"]
    records[3]["provenance"] = STATES | {"head": None, "backbone": "sha256:q"}
    with pytest.raises(clef_cli.ClefError, match=r"t-04.*not for states made with backbone sha256:q"):
        scored(records, calibration=file, **keywords)


def is_seen(predictions, labels, calibration, **keywords):
    return clef_cli.evaluate(predictions, labels, calibration=calibration, **keywords)["fitted_labels"]


def test_the_labels_that_fitted_a_calibration_are_known_again():
    predictions, labels = logged(1500, q=distorted(3, temperature=2))
    file = clef_cli.calibrate(predictions[:1000], labels[:1000])["calibration"]
    as_gold = [{"id": row["id"], "category": "x", "gold": {"q": {row["expected"]["q"]: 3}}} for row in labels]
    mended = deepcopy(labels[:1000])
    for row in mended[:5]:
        row["expected"]["q"] = "a"
    for seen in (labels[999::-1], as_gold[:1000], labels[100:200], labels, mended):
        assert is_seen(predictions, seen, file)
    assert not is_seen(predictions, labels[1000:], file)
    renamed = [[row | {"id": i} for i, row in enumerate(part[999::-1])] for part in (predictions, labels)]
    assert is_seen(*renamed, file)
    with pytest.raises(clef_cli.ClefError, match="these labels fitted the calibration"):
        clef_cli.evaluate(predictions, labels[:1000], calibration=file, minimum={"accuracy": 0.1})


def test_fitted_probabilities_are_known_again_in_another_order_without_ids():
    pairs = zip(*logged(500, decimals=4, q=distorted(3, temperature=3)), strict=True)
    log = [{"answers": prediction["answers"], "expected": label["expected"]} for prediction, label in pairs]
    assert is_seen(log[::-1], None, clef_cli.calibrate(log)["calibration"])


@pytest.mark.parametrize("model", [distorted(2), rare(0.03, 2), rare(0.004, 2)])
def test_other_labels_under_the_same_ids_are_not_taken_for_them(model):
    file = clef_cli.calibrate(*logged(600, q=model))["calibration"]
    assert not any(is_seen(*logged(size, seed=seed, q=model), file) for seed in range(1, 5) for size in (5, 30, 600))


def test_predictions_that_score_calibrated_name_the_fitted_labels():
    labels = read_lines(LABELS)
    applied = scored(calibration=clef_cli.calibrate(scored(), labels[:12])["calibration"])
    assert (is_seen(applied, labels[11::-1], None), is_seen(applied, labels[12:], None)) == (True, False)


@pytest.mark.parametrize(
    "change",
    [
        {"floors": {"choice": 0.1}},
        {"questions": {"q": None}},
        {"cuts": {"q": 0.1}},
        {"input": "logits"},
        {"thresholds": {}},
    ],
)
def test_whatever_changes_an_answer_changes_the_fingerprint(change):
    assert read_calibration(VERSION_2 | change).digest() != read_calibration(VERSION_2).digest()


@pytest.mark.parametrize(
    ("file", "message"),
    [
        (VERSION_1 | {"version": 4}, "version 4"),
        (VERSION_1 | {"cuts": {}}, "unknown keys"),
        (VERSION_1 | {"format": None}, "not a calibration"),
        (VERSION_1 | {"temperatures": {"noul": 0}}, "'temperatures', 'noul': .* positive"),
        (VERSION_1 | {"temperatures": {"bool": 1}}, "noul, choice or score"),
        (VERSION_1 | {"thresholds": {"q": "0.5"}}, "from 0 to 1"),
        (VERSION_2 | {"wordings": {}}, "unknown keys"),
        (VERSION_2 | {"version": 3, "wordings": {"q": "abc"}}, "a list of hashes"),
        (VERSION_2 | {"threshold": {}}, "unknown keys"),
        (VERSION_2 | {"input": None}, "'input' must be"),
        (VERSION_2 | {"floors": {"choice": 0}}, "above 0"),
        (VERSION_2 | {"floors": {"noul": 0.1}}, "a floor but no temperature"),
        (VERSION_2 | {"questions": {"q": {"temperature": 1, "bias": {}}}}, "'questions', 'q': unknown keys"),
        (VERSION_2 | {"questions": {"q": {"temperature": 1, "biases": {"true": True}}}}, "'biases', 'true'"),
        (VERSION_2 | {"cuts": {"q": None}}, "from 0 to 1"),
        (VERSION_2 | {"config": 8}, "'config' must be"),
        (VERSION_2 | {"fitted_on": {"labels": "x"}}, "'fitted_on' must be"),
    ],
)
def test_a_bad_calibration(file, message):
    with pytest.raises(clef_cli.ClefError, match=message):
        measured(*single_question((noul(0.9), True)), file)


def ragged_log(rng):
    """Questions of any size and sharpness, as logits, probabilities or both, with repeats, gaps and soft labels."""
    models = {
        f"q{i}": distorted(
            size, np.exp(rng.normal(0, 1.5)), rng.choice([0, 2]) * rng.normal(size=size), rng.choice([1, 8])
        )
        for i, size in enumerate([2, *rng.integers(2, 6, 2)])
    }
    predictions, labels = logged(int(rng.choice([1, 7, 60, 250])), seed=rng.integers(99), **models)
    own, decimals = rng.choice([1, 1, 2]), rng.choice([2, 15])
    kept = [("logits",), ("probabilities",), ("logits", "probabilities")][rng.integers(3)]

    def written(answer):
        p = {option: round(value, decimals) for option, value in tempered(own)(answer)["probabilities"].items()}
        return {key: (answer | {"probabilities": p})[key] for key in ("type", *kept)}

    for row in labels[::9]:
        row["expected"]["q0"] = {"true": rng.choice([0.5, 0.7]), "false": 0.5}
    repeats = [row | {"repeat": i} for row in changed(predictions, written) for i in range(rng.choice([1, 1, 3]))]
    return repeats[: max(1, len(repeats) - rng.choice([0, 4]))], labels


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.filterwarnings("error")
def test_eval_finds_what_calibrate_reported(seed):
    rows = ragged_log(np.random.default_rng(seed))
    result = clef_cli.calibrate(*rows, missing="wrong", target_accuracy=0.7, target_recall={"q0": 0.7})
    file = json.loads(json.dumps(result, allow_nan=False))["calibration"]
    report = clef_cli.evaluate(*rows, missing="wrong", calibration=file)
    assert report["fitted_labels"]
    assert result["after"]["overall"]["log_loss"] <= result["before"]["overall"]["log_loss"]
    for name, fit in result["thresholds"].items():
        if fit["threshold"] is not None:
            found = report["by_question_id"][name]
            assert (found["coverage"], found["accuracy"] >= fit["accuracy"] - 1e-9) == (
                pytest.approx(fit["coverage"]),
                True,
            )
    if file["cuts"]:
        assert report["by_option"]["q0"]["true"]["recall"] == pytest.approx(result["cuts"]["q0"]["recall"])
