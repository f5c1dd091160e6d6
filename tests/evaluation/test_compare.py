import numpy as np
import pytest

import clef_cli
from clef_cli.evaluation.comparison import PAIR_METRICS
from clef_cli.evaluation.shifts import SHIFT_METRICS
from tests.support.cases import choice, noul, single_question
from tests.support.running import GOLDEN, assert_mentions, clef, clef_json, write_lines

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


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"max_regression": {"n": 0}}, "needs labels"),
        ({"minimum": {"accuracy": 0}}, "needs labels"),
        ({"maximum": {"broken": 0}}, "needs labels"),
        ({"maximum": {"category/*:flips": 0}}, "needs labels"),
        ({"metric": "ece"}, "needs labels"),
        ({"by": "option"}, "needs labels"),
        ({"maximum": {"crossings": 0}}, "needs threshold"),
        ({"metric": "kl"}, "unknown metric"),
        ({"max_regression": {"flips": 0}, "labels": LABELS}, "unknown metric"),
        ({"max_regression": {"accuracy": 5}, "labels": LABELS}, "from -1 to 1"),
        ({"maximum": {"flip_rate": 2}}, "from 0 to 1"),
    ],
)
def test_what_cannot_be_done_is_refused(keywords, message):
    with pytest.raises(clef_cli.ClefError, match=message):
        clef_cli.compare(BASE, NEW, **keywords)


def test_one_metric_by_group():
    predictions, labels = GOLDEN / "eval/preds.jsonl", GOLDEN / "eval/labels.jsonl"
    table = clef(
        "compare", predictions, predictions, "--labels", labels, "--by", "category", "--metric", "brier"
    ).stdout
    assert ["chat", "0.264", "0.264", "+0.000"] in [line.split()[:4] for line in table.splitlines()]


def test_a_run_cannot_hide_its_mistakes_by_abstaining():
    hiding, _ = single_question(*[(noul(0.9, abstained=not row["expected"]["q"]), None) for row in LABELS])
    result = clef_cli.compare(BASE, hiding, labels=LABELS, max_regression={"accuracy": 0})
    [run] = result["runs"]
    assert (result["passed"], run["changes"]["overall"]["accuracy"], run["abstention_flips"]) == (False, -0.25, 2)


def test_a_mismatch_under_join_order_names_the_paired_record():
    other = [{"answers": row["answers"]} for row in BASE[:3]] + [{"answers": {"q": choice(a=1)}}]
    with pytest.raises(clef_cli.ClefError, match="record 'r4', question 'q': there is a choice over 'a'"):
        clef_cli.compare(BASE, other, join="order")


@pytest.mark.parametrize("keyword", ["join", "missing", "by", "bins", "seed", "minimum", "margin"])
def test_none_switches_no_check_off(keyword):
    with pytest.raises(clef_cli.ClefError):
        clef_cli.compare(BASE, NEW, **{keyword: None})


def nouls(*probabilities):
    return single_question(*((noul(p), None) for p in probabilities))[0]


def against(base, new, **keywords):
    return clef_cli.compare(base, new, **keywords)["runs"][0]


def test_a_logit_that_falls_is_a_shift_and_each_maximum_has_its_place():
    def run(*logits):
        return single_question(*(({"type": "choice", "logits": {"a": a, "b": b}}, None) for a, b in logits))[0]

    found = against(run((0, 0), (9, 0), (0, 0)), run((0.1, 0), (6, 0), (0, 1)))
    assert found["max_logit_shift"] == 3
    assert found["maxima"] == {
        "max_shift": {"id": "r3", "question": "q"},
        "max_logit_shift": {"id": "r2", "question": "q"},
    }


def test_fixed_and_broken_are_told_apart():
    found = against(BASE, nouls(0.9, 0.4, 0.8, 0.5), labels=LABELS, maximum={"broken": 1}, minimum={"fixed": 1})
    assert (found["fixed"], found["broken"]) == (1, 2)
    assert [gate["passed"] for gate in found["gates"]] == [True, False]


@pytest.mark.parametrize("metric", ["accuracy", "distance", "log_loss", "brier", "ece", "auc", "option/q/true:recall"])
def test_a_regression_is_in_whichever_direction_is_worse(metric):
    good, poor = nouls(0.99, 0.01, 0.01, 0.99), nouls(0.3, 0.7, 0.1, 0.9)
    assert not clef_cli.compare(good, poor, labels=LABELS, max_regression={metric: 0.01})["passed"]
    assert clef_cli.compare(poor, good, labels=LABELS, max_regression={metric: -0.01})["passed"]


def test_confident_flips_go_by_the_bases_margin():
    base, new = nouls(0.55, 0.7, 0.3, 0.71, 0.05, 0.99), nouls(0.01, 0.01, 0.99, 0.49, 0.51, 0.6)
    found = against(base, new)
    assert (found["flips"], found["confident_flips"], against(base, new, margin=0.5)["confident_flips"]) == (5, 2, 1)
    assert [flip["id"] for flip in found["flipped"]][:2] == ["r5", "r4"]
    bands = [(band["low"], band["n"], band["flips"], band["flip_rate"]) for band in found["flips_by_confidence"]]
    assert bands == [(0.5, 1, 1, 1), (0.7, 3, 3, 1), (0.9, 1, 1, 1), (0.99, 1, 0, 0)]


def test_mean_kl_and_p99_shift_are_numpys():
    p, q = np.random.default_rng(0).dirichlet([1, 1, 1], (2, 150))
    base, new = (
        [{"id": i, "answers": {f"q{i % 2}": choice(a=a, b=b, c=c)}} for i, (a, b, c) in enumerate(run.tolist())]
        for run in (p, q)
    )
    found = against(base, new, by="question")
    for group, rows in ((found, slice(None)), (found["shifts"]["by_question"]["q1"], slice(1, None, 2))):
        assert group["mean_kl"] == pytest.approx((p * np.log(p / q)).sum(1)[rows].mean())
        assert group["p99_shift"] == pytest.approx(np.quantile(abs(p - q).max(1)[rows], 0.99))


def test_rounded_zeros_cost_no_kl_but_a_lost_option_does():
    exact, rounded = nouls(0.996, 0.9999, 0.004, 0.99), nouls(1.0, 1.0, 0.0, 0.99)
    assert against(exact, rounded)["mean_kl"] < 1e-4
    assert against(rounded, exact)["mean_kl"] < 0.005
    assert against(nouls(0.5, 0.99), nouls(1.0, 0.99))["mean_kl"] == pytest.approx(np.log(0.5 * 1.005 / 0.005**0.5) / 2)
    assert against(nouls(0.996, 1e-6), nouls(1.0, 1e-6))["mean_kl"] > 0.01  # this run does not round


def with_tokens(*counts):
    answers = {"a": noul(0.9), "b": noul(0.1)}
    return [{"id": i, "answers": answers, "usage": n and {"input_tokens": n}} for i, n in enumerate(counts)]


def test_token_mismatches_count_records_and_lead_the_report(files):
    base, new = with_tokens(333, 10, 20), with_tokens(344, 10, 15)
    found = against(base, new)
    assert (found["token_mismatches"], found["mismatched"][0]) == (2, {"id": "0", "base": 333, "new": 344})
    assert "in 2 records, such as 344 for 333" in clef("compare", *files(base, new)).stdout.splitlines()[0]


@pytest.mark.parametrize(("counts", "expected"), [((5, 6), 0), ((5, None), None), ((None, None), None), ((4, None), 1)])
def test_no_token_mismatch_is_claimed_without_every_count(counts, expected):
    [gate] = against(with_tokens(5, 6), with_tokens(*counts), maximum={"token_mismatches": 0})["gates"]
    assert (gate["value"], gate["passed"]) == (expected, expected == 0)


@pytest.mark.parametrize("metric", [name for name in SHIFT_METRICS | PAIR_METRICS if name != "n"])
def test_a_run_is_no_distance_from_itself_and_the_order_of_lines_does_not_matter(metric):
    def run(sign):
        answers = [
            {"type": "noul", "logits": {"true": sign * x, "false": 0}, "abstained": sign * x > 2}
            for x in (3, 0.1, 1, 2)
        ]
        return [
            row | {"usage": {"input_tokens": 5 + sign}} for row in single_question(*((a, None) for a in answers))[0]
        ]

    def value(base, new):
        return against(base, new, labels=LABELS, threshold=0.6)[metric]

    other = run(-1)[:1] + [
        row | {"answers": {"q": {"type": "noul", "logits": {"true": -4, "false": 0}}}} for row in run(-1)[1:]
    ]
    assert value(run(1), run(1)) == 0
    assert 0 < value(run(1), other) == value(run(1)[::-1], other) <= (SHIFT_METRICS | PAIR_METRICS)[metric].most


def test_a_failed_answer_flips_but_has_no_shift():
    failed = [{"id": "r1", "error": "timeout"}, *BASE[1:]]
    found = against(BASE, failed, labels=LABELS, missing="wrong")
    expected = {
        "flips": 1,
        "confident_flips": 1,
        "broken": 1,
        "failed": 1,
        "max_shift": 0,
        "mean_kl": 0,
        "p99_shift": 0,
    }
    assert {name: found[name] for name in expected} == expected
    assert (found["flipped"][0]["new"], found["flipped"][0]["new_margin"]) == (None, None)


def test_top_choices_have_flips_but_no_shifts():
    full, _ = single_question((choice(a=0.8, b=0.1, c=0.1), None), (choice(a=0.1, b=0.8, c=0.1), None))
    top = [full[0] | {"answers": {"q": {"type": "choice", "choice": "c", "confidence": 0.7}}}, full[1]]
    forwards, backwards = against(full, top), against(top, full)
    assert forwards["flips"] == backwards["flips"] == forwards["confident_flips"] == 1
    assert not (forwards.keys() | backwards.keys()) & {"mean_kl", "max_shift", "mean_shift", "p99_shift"}
    assert "confident_flips" not in backwards


def test_a_changed_decision_is_a_flip():
    base, new = (single_question((noul(0.2, decision=decision), None))[0] for decision in (True, False))
    assert against(base, new, field={"decision": "decision"})["flips"] == 1


def test_several_runs_are_ranked_best_first(tmp_path):
    runs = {
        "near": nouls(0.9, 0.6, 0.2, 0.7),
        "right": nouls(0.55, 0.45, 0.45, 0.55),
        "wrong": nouls(0.1, 0.9, 0.9, 0.1),
    }

    def ranks(**keywords):
        return [run["rank"] for run in clef_cli.compare(BASE, *runs.values(), **keywords)["runs"]]

    assert ranks() == ranks(metric="flips") == ranks(labels=LABELS, metric="log_loss") == [1, 2, 3]
    assert (
        ranks(labels=LABELS)
        == ranks(labels=LABELS, metric="macro_f1")
        == ranks(labels=LABELS, metric="precision")
        == [2, 1, 3]
    )

    paths = [write_lines(tmp_path / name, rows) for name, rows in {"base": BASE, **runs, "labels": LABELS}.items()]
    command = "compare", *(path.name for path in paths[:-1]), "--labels", "labels"
    table = clef(*command, cwd=tmp_path).stdout
    assert [line.split()[0] for line in table.splitlines() if line.startswith(tuple(runs))] == [
        "right",
        "near",
        "wrong",
    ]
    assert "Flips in" not in table
    assert "Flips in wrong" in clef(*command, "--details", cwd=tmp_path).stdout


def test_one_failing_run_fails_the_comparison():
    assert not clef_cli.compare(BASE, BASE, NEW, BASE, maximum={"flips": 0})["passed"]


def test_a_confidence_at_the_threshold_reaches_it():
    assert against(nouls(0.75, 0.75), nouls(0.9, 0.9), threshold=0.75)["crossings"] == 0


def test_a_margin_is_over_the_runner_up():
    base, new = (
        single_question((answer, None))[0] for answer in (choice(a=0.65, b=0.2, c=0.15), choice(a=0, b=1, c=0))
    )
    found = against(base, new)
    assert (found["confident_flips"], found["flipped"][0]["base_margin"]) == (1, pytest.approx(0.45))


def test_ties_in_the_ranking_go_to_fewer_flips_and_an_undefined_value_comes_last():
    assert [run["rank"] for run in clef_cli.compare(BASE, NEW, BASE, labels=LABELS)["runs"]] == [2, 1]
    runs = clef_cli.compare(with_tokens(5), with_tokens(None), with_tokens(6), metric="token_mismatches")["runs"]
    assert [run["rank"] for run in runs] == [2, 1]


def test_failed_answers_dilute_no_mean_and_leave_no_unpaired_interval():
    base, labels = single_question(*[(noul(0.9), True)] * 10)
    found = against(base, [{"id": "r1", "error": "timeout"}, *nouls(*[0.8] * 10)[1:]], labels=labels, missing="wrong")
    assert found["mean_shift"] == pytest.approx(0.1)
    assert list(found["intervals"]["overall"]) == ["accuracy"]


def test_the_base_is_measured_on_every_answer_too():
    hiding, _ = single_question(*[(noul(0.9, abstained=not row["expected"]["q"]), None) for row in LABELS])
    assert against(hiding, BASE, labels=LABELS)["changes"]["overall"]["accuracy"] == 0.25
