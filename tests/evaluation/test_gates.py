import json
from xml.etree import ElementTree

import pytest

import clef_cli
from tests.support.cases import noul, single_question
from tests.support.running import GOLDEN, assert_mentions, clef, refusal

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
        ("type/bool:accuracy=0", "unknown scope"),
        ("category/emial:accuracy=0", "Did you mean 'email'"),
        ("question/other:accuracy=0", "no question 'other'"),
    ],
)
def test_a_gate_that_makes_no_sense_is_bad_usage(gate, message):
    assert_mentions(refusal("eval", *BOTH, "--min", gate), gate, message)


def test_empty_input_never_passes():
    assert "no predictions" in refusal("eval", "-", BOTH[1], "--min", "accuracy=0")


def test_a_failed_gate_exits_1_with_every_report_written(tmp_path):
    reports = [flag for suffix in ("json", "md", "xml") for flag in ("--report", tmp_path / f"report.{suffix}")]
    done = clef("eval", *BOTH, "--min", "accuracy=0.7944", "--max", "ece=0.1", *reports, status=1)
    assert done.stdout.splitlines()[-1].split() == ["FAILED", "accuracy", "0.7943", ">=", "0.7944"]
    assert json.loads((tmp_path / "report.json").read_text())["passed"] is False
    assert "**FAILED**" in (tmp_path / "report.md").read_text()
    cases = ElementTree.parse(tmp_path / "report.xml").findall(".//testcase")
    assert {case.get("name"): len(case) for case in cases} == {"accuracy >= 0.7944": 1, "ece <= 0.1": 0}
