import pytest

import clef_cli
from tests.support.cases import choice, noul, single_question
from tests.support.running import GOLDEN, assert_mentions, clef, clef_json, refusal, write_lines

BASE, LABELS = single_question((noul(0.9), True), (noul(0.6), False), (noul(0.2), False), (noul(0.75), True))
NEW, _ = single_question((noul(0.4), True), (noul(0.45), False), (noul(0.2), False), (noul(0.85), True))


def test_flips_shifts_and_crossings():
    [run] = clef_cli.compare(BASE, NEW[::-1], threshold=0.8)["runs"]
    expected = {"flips": 2, "flip_rate": 0.5, "max_shift": 0.5, "mean_shift": 0.75 / 4, "crossings": 2}
    assert {key: run[key] for key in expected} == pytest.approx(expected)
    assert "max_logit_shift" not in run
    flips = [(flip["id"], flip["base"], flip["new"], flip["base_margin"]) for flip in run["flipped"]]
    assert flips == [("r1", "true", "false", pytest.approx(0.8)), ("r2", "true", "false", pytest.approx(0.2))]


def test_checking_a_port_against_a_reference(tmp_path):
    def run(name, **logits):
        return write_lines(tmp_path / name, [{"id": 1, "answers": {"q": {"type": "choice", "logits": logits}}}])

    reference, close, far = run("reference", a=1, b=2), run("close", b=2.00005, a=1), run("far", a=2, b=3)
    gate = "--max", "max_logit_shift=1e-4"
    clef("compare", reference, close, *gate)
    runs = clef_json("compare", reference, close, far, *gate, status=1)["runs"]
    assert [run["max_logit_shift"] for run in runs] == pytest.approx([5e-5, 1])
    no_logits = write_lines(tmp_path / "none", single_question((choice(a=0.3, b=0.7), "a"))[0])
    assert "undefined" in clef("compare", no_logits, no_logits, *gate, status=1).stdout


def test_with_labels():
    result = clef_cli.compare(BASE, NEW, labels=LABELS, max_regression={"accuracy": 0, "log_loss": 0.01, "auc": 0.3})
    [run], alone = result["runs"], [clef_cli.evaluate(rows, LABELS)["overall"] for rows in (BASE, NEW)]
    assert (run["fixed"], run["broken"]) == (1, 1)
    assert [result["base"]["report"]["overall"], run["report"]["overall"]] == alone
    worse = alone[1]["log_loss"] - alone[0]["log_loss"]
    assert run["changes"]["overall"]["log_loss"] == pytest.approx(worse)
    assert [(g["value"], g["passed"]) for g in run["gates"]] == [(0, True), (pytest.approx(worse), False), (0.25, True)]


def test_intervals_are_paired():
    base, labels = single_question(*[(noul(0.1 + i / 250), i % 2 == 0) for i in range(200)])
    new, _ = single_question(*[(noul(0.1 + i / 250 + (0.01 if i % 2 == 0 else -0.01)), None) for i in range(200)])
    [run] = clef_cli.compare(base, new, labels=labels)["runs"]
    assert run["intervals"]["overall"]["distance"] == pytest.approx([-0.01, -0.01])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda rows: rows[1:], "lacks 1 record"),
        (lambda rows: [*rows, rows[0] | {"id": "extra"}], "'extra'"),
        (lambda rows: [{"id": "r1", "answers": {"q": choice(a=1)}}, *rows[1:]], "a choice over 'a'"),
        (lambda rows: [{"id": "r1", "answers": {}}, *rows[1:]], "no answer"),
    ],
)
def test_a_mismatch_is_an_error_unless_skipped(change, message):
    with pytest.raises(clef_cli.ClefError) as error:
        clef_cli.compare(BASE, change(BASE))
    assert_mentions(error.value, message, "skip")
    result = clef_cli.compare(BASE, change(BASE), missing="skip")
    assert (result["runs"][0]["max_shift"], result["skipped"]["unmatched"]) == (0, 1)


def test_gates_that_lack_their_input(files):
    both = files(BASE, NEW)
    assert "--labels" in refusal("compare", *both, "--max-regression", "accuracy=0")
    assert "--threshold" in refusal("compare", *both, "--max", "crossings=0")


def test_one_metric_by_group():
    predictions, labels = GOLDEN / "eval/preds.jsonl", GOLDEN / "eval/labels.jsonl"
    table = clef(
        "compare", predictions, predictions, "--labels", labels, "--by", "category", "--metric", "brier"
    ).stdout
    assert ["chat", "0.264", "0.264", "+0.000", "+0.000", "+0.000"] in [line.split() for line in table.splitlines()]


def test_a_run_cannot_hide_its_mistakes_by_abstaining():
    hiding, _ = single_question(*[(noul(0.9, abstained=not row["expected"]["q"]), None) for row in LABELS])
    result = clef_cli.compare(BASE, hiding, labels=LABELS, max_regression={"accuracy": 0})
    [run] = result["runs"]
    assert (result["passed"], run["changes"]["overall"]["accuracy"], run["abstention_flips"]) == (False, -0.25, 2)


def test_a_mismatch_under_join_order_names_the_paired_record():
    other = [{"answers": row["answers"]} for row in BASE[:3]] + [{"answers": {"q": choice(a=1)}}]
    with pytest.raises(clef_cli.ClefError, match="record 'r4', question 'q': there is a choice over 'a'"):
        clef_cli.compare(BASE, other, join="order")


@pytest.mark.parametrize("keyword", ["join", "missing", "by", "bins", "seed", "minimum"])
def test_none_switches_no_check_off(keyword):
    with pytest.raises(clef_cli.ClefError):
        clef_cli.compare(BASE, NEW, **{keyword: None})
