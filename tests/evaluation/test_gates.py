import json
from xml.etree import ElementTree

import pytest

import clef_cli
from tests.support.cases import choice, noul, single_question
from tests.support.running import GOLDEN, SAMPLE, assert_mentions, clef, refusal

BOTH = GOLDEN / "eval/preds.jsonl", GOLDEN / "eval/labels.jsonl"
SYSONE = json.loads((GOLDEN / "eval/sysone_report.json").read_text())


def verdicts(*gates, rows=BOTH):
    return {gate["scope"]: (gate["value"], gate["passed"]) for gate in clef_cli.evaluate(*rows, minimum=gates)["gates"]}


def test_scopes():
    teams = [group for name, group in SYSONE["by_question"].items() if name.endswith("team")]
    pooled = sum(group["n"] * group["accuracy"] for group in teams) / sum(group["n"] for group in teams)
    assert verdicts("n=451", "type/noul:auc=0.96", "category/email:accuracy=0.8", "question/team:accuracy=0.7") == {
        "overall": (451, True),
        "type/noul": (pytest.approx(SYSONE["by_type"]["noul"]["auc"]), False),
        "category/email": (pytest.approx(SYSONE["by_category"]["email"]["accuracy"]), True),
        "question/team": (pytest.approx(pooled), True),
    }
    assert verdicts("question/chat/team:n=34") == {"question/chat/team": (33, False)}


def test_a_wildcard_gates_each_group_that_the_metric_can_apply_to():
    assert list(verdicts("question/*:auc=0.5")) == ["question/refund", "question/urgent"]
    assert list(verdicts("type/*:score_error=0")) == ["type/score"]


@pytest.mark.parametrize(
    "gate", ["auc=0", "question/*:auc=0", "question/*:score_error=0", "category/*:n=0", "type/score:n=0", "coverage=0"]
)
def test_what_cannot_be_measured_fails(gate):
    assert list(verdicts(gate, rows=single_question((noul(0.9), True))).values()) == [(None, False)]


def test_limits_are_inclusive_despite_rounding():
    rows = single_question((noul(0.7), True))
    assert clef_cli.evaluate(*rows, minimum={"distance": 0.3}, maximum={"distance": 0.3})["passed"]
    assert not clef_cli.evaluate(*rows, maximum={"distance": 0.299999})["passed"]


@pytest.mark.parametrize(
    ("gate", "message"),
    [
        ("acuracy=0.5", "Did you mean 'accuracy'"),
        ("accuracy", "METRIC=VALUE"),
        ("accuracy=nan", "finite"),
        ("accuracy=", "finite"),
        ("ece=0_1", "finite"),
        ("n=1e999", "finite"),
        ("ece=15", "from 0 to 1"),
        ("accuracy=-0.1", "from 0 to 1"),
        ("brier=2.5", "from 0 to 2"),
        ("log_loss=30", "from 0 to 27.63"),
        ("score_error=3.5", "from 0 to 3"),
        ("recall=0.5", "option/QUESTION/OPTION"),
        ("option/team/Sales:accuracy=0.5", "An option's metrics"),
        ("option/team/sales:recall=0.5", "Did you mean 'team/Sales'"),
        ("option/taem/*:recall=0.5", "no option"),
        ("field/plan:accuracy=0.5", "unknown scope"),
        ("type/bool:accuracy=0", "unknown scope"),
        ("category/emial:accuracy=0", "Did you mean 'email'"),
        ("question/other:accuracy=0", "no question 'other'"),
    ],
)
def test_a_gate_that_makes_no_sense_is_refused(gate, message):
    for keyword in ("minimum", "maximum"):
        with pytest.raises(clef_cli.ClefError) as error:
            clef_cli.evaluate(*BOTH, **{keyword: [gate]})
        assert_mentions(error.value, gate, message)


def test_a_refused_gate_is_bad_usage():
    assert_mentions(refusal("eval", *BOTH, "--max", "ece=15"), "--max ece=15", "write 0.15")


def test_empty_input_never_passes():
    assert "no predictions" in refusal("eval", "-", BOTH[1], "--min", "accuracy=0")


def test_a_failed_gate_exits_1_with_every_report_written(tmp_path):
    reports = [flag for suffix in ("json", "md", "xml") for flag in ("--report", tmp_path / f"report.{suffix}")]
    done = clef("eval", *BOTH, "--min", "accuracy=0.7944", "--max", "ece=0.1", *reports, status=1)
    assert done.stdout.splitlines()[-1].split() == ["FAILED", "accuracy", "0.7943", ">=", "0.7944"]
    assert json.loads((tmp_path / "report.json").read_text())["passed"] is False
    markdown = (tmp_path / "report.md").read_text()
    assert markdown.index("1 of 2 gates failed: accuracy is 0.7943") < markdown.index("451 questions")
    assert "**FAILED**" in markdown
    cases = ElementTree.parse(tmp_path / "report.xml").findall(".//testcase")
    assert {case.get("name"): len(case) for case in cases} == {"accuracy >= 0.7944": 1, "ece <= 0.1": 0}


def test_records_without_a_category_are_gated_as_a_group():
    predictions, labels = single_question((noul(0.9), True), (noul(0.9), False))
    labels[0]["category"] = "email"
    found = verdicts("category/*:accuracy=0.9", rows=(predictions, labels))
    assert found == {"category/(none)": (0, False), "category/email": (1, True)}


def test_option_scopes():
    rows = single_question((choice(a=0.9, b=0.1, c=0), "a"), (choice(a=0.9, b=0.1, c=0), "b"))
    assert verdicts("option/q/*:recall=1", rows=rows) == {"option/q/a": (1, True), "option/q/b": (0, False)}
    assert verdicts("option/*:precision=0.5", rows=rows) == {"option/q/a": (0.5, True), "option/q/b": (None, False)}
    assert verdicts("option/q/c:f1=0", rows=rows) == {"option/q/c": (None, False)}
    assert list(verdicts("option/urgent/*:f1=0")) == ["option/urgent/true", "option/urgent/false"]


def test_stored_abstentions_must_be_gated_or_overridden():
    rows = single_question((noul(0.99, abstained=False), True), *[(noul(0.6, abstained=True), False)] * 71)
    for gates in ({"minimum": {"accuracy": 0.99}}, {"maximum": {"ece": 0.1, "coverage": 1}}):
        with pytest.raises(clef_cli.ClefError, match="leaves out 71 of 72"):
            clef_cli.evaluate(*rows, **gates)
    assert clef_cli.evaluate(*rows, minimum={"accuracy": 0.99, "coverage": 0.01})["passed"]
    assert not clef_cli.evaluate(*rows, minimum={"accuracy": 0.99}, abstain=0)["passed"]
    assert not clef_cli.evaluate(*rows, minimum={"n": 72})["passed"]
    assert clef_cli.evaluate(rows[0][:1], rows[1][:1], minimum={"accuracy": 0.99})["passed"]


STATES = {"backbone": "sha256:b", "adapter": None, "tokenizer": "sha256:t", "dtype": "float32", "head": "sha256:h"}
ORIGIN = {"model": "sha256:h", "config": "sha256:c", "provenance": STATES}


@pytest.mark.parametrize(
    ("other", "part"),
    [
        ({"model": "sha256:other"}, "heads"),
        ({"config": "sha256:other"}, "configs"),
        ({"calibration": "sha256:other"}, "calibrations"),
        *(
            ({"provenance": STATES | {key: "sha256:x"}}, f"{key}s")
            for key in ("backbone", "adapter", "tokenizer", "dtype")
        ),
    ],
)
def test_a_gate_on_two_models_predictions_is_refused(other, part):
    plain, labels = single_question((noul(0.9), True), (noul(0.9), True))
    mixed = [plain[0] | ORIGIN, plain[1] | ORIGIN | other]
    assert list(clef_cli.evaluate(mixed, labels)["mixed"]) == [part]
    with pytest.raises(clef_cli.ClefError, match=f"2 {part}"):
        clef_cli.evaluate(mixed, labels, minimum={"accuracy": 0.5})
    for runs in ((mixed, plain), (plain, mixed)):
        with pytest.raises(clef_cli.ClefError, match=f"2 {part}"):
            clef_cli.compare(*runs, maximum={"flips": 0})


def test_the_signature_has_the_provenance():
    plain, labels = single_question((noul(0.9), True))
    report = clef_cli.evaluate([plain[0] | ORIGIN], labels, minimum={"accuracy": 1})
    assert (report["signature"]["origins"], report["passed"]) == ([ORIGIN], True)


def test_knowing_only_base_rates_passes_no_auc_gate():
    labels = [{"id": i, "expected": {"rare": i < 5, "common": i < 95}} for i in range(100)]
    constant = [{"id": i, "answers": {"rare": noul(0.05), "common": noul(0.95)}} for i in range(100)]
    report = clef_cli.evaluate(constant, labels, minimum=["auc=0.9", "type/noul:auc=0.5"])
    assert report["overall"]["auc"] == pytest.approx(0.95)
    found = [(gate["metric"], gate["value"], gate["passed"]) for gate in report["gates"]]
    assert found == [("auc_within_questions", 0.5, False), ("auc", pytest.approx(0.95), True)]

    knowing = [{"id": row["id"], "answers": {q: noul(float(t)) for q, t in row["expected"].items()}} for row in labels]
    assert not clef_cli.compare(knowing, constant, labels=labels, max_regression={"auc": 0.1})["passed"]


def test_a_gate_on_the_labels_that_fitted_the_calibration_is_refused(tmp_path):
    calibration = clef_cli.calibrate(*BOTH)["calibration"]
    with pytest.raises(clef_cli.ClefError, match="fitted the calibration"):
        clef_cli.evaluate(*BOTH, calibration=calibration, minimum={"accuracy": 0.5})
    (tmp_path / "c.json").write_text(json.dumps(calibration))
    assert "These labels fitted the calibration" in clef("eval", *BOTH, "--calibration", tmp_path / "c.json").stdout
    fresh = single_question((noul(0.9), True))
    assert clef_cli.evaluate(*fresh, calibration=calibration, minimum={"accuracy": 0.5})["passed"]


def test_a_tiny_value_fails_a_limit_of_zero():
    assert not clef_cli.evaluate(*single_question((noul(1 - 1e-9), True)), maximum={"distance": 0})["passed"]


def test_an_upper_limit_on_auc_is_on_the_pooled_one_alone():
    predictions, labels = single_question((noul(0.9), True), (noul(0.1), False))
    predictions[1]["answers"], labels[1]["expected"] = {"other": noul(0.1)}, {"other": False}
    assert clef_cli.evaluate(predictions, labels, maximum={"auc": 1})["passed"]
    [gate] = clef_cli.evaluate(predictions, labels, minimum={"auc": 0.5})["gates"]
    assert (gate["metric"], gate["value"], gate["passed"]) == ("auc_within_questions", None, False)


def test_a_field_whose_name_has_a_slash():
    predictions, labels = single_question((noul(0.9), True))
    gates = {"field/free/paid/free:accuracy": 1}
    assert clef_cli.evaluate(predictions, [labels[0] | {"free/paid": "free"}], by="free/paid", minimum=gates)["passed"]


def test_a_calibration_that_is_asked_for_may_abstain():
    rows = single_question((noul(0.99), True), (noul(0.6), False))
    calibration = {"format": "clef-calibration", "version": 1, "temperatures": {}, "thresholds": {"q": 0.9}}
    assert clef_cli.evaluate(*rows, calibration=calibration, minimum={"accuracy": 1})["passed"]


def test_compare_refuses_a_gate_on_the_labels_that_fitted_a_runs_calibration():
    records, model, labels = SAMPLE / "records.jsonl", SAMPLE / "model", SAMPLE / "labels.jsonl"
    raw = list(clef_cli.score(records, model))
    calibrated = list(clef_cli.score(records, model, calibration=clef_cli.calibrate(raw, labels)["calibration"]))
    assert clef_cli.compare(raw, calibrated, labels=labels)["runs"][0]["report"]["fitted_labels"]
    with pytest.raises(clef_cli.ClefError, match="fitted the calibration"):
        clef_cli.compare(raw, calibrated, labels=labels, max_regression={"ece": 0.1})
