"""Failed rows, repeats, filters, top choices and contradictions."""

import math

import pytest

import clef_cli
from clef_cli import compare, evaluate
from clef_cli.logs.load import read_labelled
from clef_cli.logs.settings import ReadSettings
from clef_cli.schema.provenance import Origin
from tests.support.cases import choice, noul, single_question
from tests.support.running import assert_mentions

RIGHT, WRONG = {"a": 0.8, "b": 0.2}, {"a": 0.3, "b": 0.7}
LABELS = [{"id": i, "expected": {"q": "a"}} for i in range(3)]
STARS = {"type": "score", "probabilities": {"0": 0.1, "1": 0.2, "2": 0.7}}


def row(identifier, p=RIGHT, **more):
    return {"id": identifier, "probabilities": p, **more}


def refused(function, *arguments, **keywords):
    with pytest.raises(clef_cli.ClefError) as caught:
        function(*arguments, **keywords)
    return str(caught.value)


def counts(report):
    return report["overall"]["n"], pytest.approx(report["overall"]["accuracy"]), report["skipped"]


FAILED = {
    "no row": [],
    "an error": [{"id": 2, "error": "timeout"}],
    "an error beside a fallback": [row(2, error={"code": 429})],
    "an error that is a number": [{"id": 2, "error": 500}],
    "an error in another case": [row(2, Error="timeout")],
    "a status beside a fallback": [row(2, status="error")],
    "an HTTP status beside a fallback": [row(2, status=503)],
    "an error around the result": [{"id": 2, "errors": ["x"], "result": {"errors": [], "answers": {"q": row(2)}}}],
    "an error inside the answer": [{"id": 2, "answers": {"q": row(2, error="timeout")}}],
    "null": [row(2, None)],
    "NaN": [row(2, math.nan)],
    "NaN for each option": [row(2, {"a": math.nan, "b": math.nan})],
    "a null answer": [{"id": 2, "answers": {"q": None}}],
    "an unknown type": [{"id": 2, "answers": {"q": {"type": "ranking", "probabilities": [[1]]}}}],
}


@pytest.mark.parametrize("form", FAILED)
def test_a_failed_row_is_a_missing_prediction(form):
    log = [row(0), row(1, WRONG), *FAILED[form]]
    assert_mentions(refused(evaluate, log, LABELS), "'2'", "missing='skip'", "missing='wrong'")
    skipped, wrong = (evaluate(log, LABELS, missing=missing) for missing in ("skip", "wrong"))
    assert counts(skipped) == (2, 1 / 2, {"unpredicted": 1})
    assert counts(wrong) == (3, 1 / 3, {})
    assert wrong["overall"]["log_loss"] == skipped["overall"]["log_loss"] == pytest.approx(-math.log(0.24) / 2)


@pytest.mark.parametrize(("name", "value"), [("error", True), ("error", 0.7), ("status", "failed"), ("success", False)])
def test_a_field_that_may_mark_a_mistake_or_a_failure_is_ambiguous(name, value):
    log = [row(0), row(1, WRONG, **{name: value}), row(2, WRONG)]
    assert_mentions(refused(evaluate, log, LABELS, missing="skip"), f"field={{'error': '{name}'}}", "{'error': ''}")
    assert counts(evaluate(log, LABELS, field={"error": ""})) == (3, 1 / 3, {})
    assert counts(evaluate(log, LABELS, field={"error": name}, missing="skip")) == (2, 1 / 2, {"unpredicted": 1})


@pytest.mark.parametrize("fine", [{"error": None}, {"error": 0}, {"errors": []}, {"status": 200}, {"status": "open"}])
def test_a_field_that_reports_no_failure(fine):
    assert counts(evaluate([row(i, **fine) for i in range(3)], LABELS)) == (3, 1, {})


def test_a_retry_replaces_its_failure():
    log = [{"id": 0, "error": "timeout", "label": "a"}, row(0, label="a"), row(1, label="b")]
    assert counts(evaluate(log)) == (2, 1 / 2, {})


def test_a_failed_row_with_no_label_is_never_passed_over_silently():
    log = [{"header": 1}, row(0, label="a"), {"id": 1, "error": "timeout"}]
    for missing in ("error", "wrong"):
        assert "'timeout'" in refused(evaluate, log[1:], missing=missing)
    assert counts(evaluate(log, missing="skip")) == (1, 1, {"unpredicted": 1})
    assert "'timeout'" in refused(
        evaluate, [row(0, question="q", label="a"), {"id": 0, "question": "r", "error": "timeout"}]
    )


def test_each_repeat_owes_an_answer():
    log = [row(0, repeat=0), row(0, repeat=1), row(1, repeat=0), {"id": 1, "repeat": 1, "error": "timeout"}]
    assert "item 4" in refused(evaluate, log, LABELS[:2])
    assert counts(evaluate(log, LABELS, missing="skip")) == (3, 1, {"unpredicted": 3})
    assert counts(evaluate(log, LABELS, missing="wrong")) == (6, 1 / 2, {})


def test_a_failure_without_a_label_stops_a_run_or_is_counted():
    log = [row(0), row(1), row(2), {"id": 3, "error": "timeout"}]
    assert "'timeout'" in refused(evaluate, log, LABELS)
    for missing in ("skip", "wrong"):
        assert counts(evaluate(log, LABELS, missing=missing)) == (3, 1, {"unpredicted": 1})


def test_a_failure_of_a_whole_record_is_not_made_good_by_one_of_its_questions():
    assert "'timeout'" in refused(evaluate, [row(0, question="q", label="a"), {"id": 0, "error": "timeout"}])


def test_where_cannot_hide_failures_by_their_status():
    log = [row(0, status="ok"), row(1, status="ok"), row(2, status="error")]
    assert "'status' is 'error'" in refused(evaluate, log, LABELS, where={"status": "ok"})


def test_a_question_whose_predictions_were_all_skipped_fails_a_gate_on_every_question():
    log = [{"id": 0, "answers": {"q": noul(0.9), "r": {"error": "timeout"}}, "expected": {"q": True, "r": True}}]
    gates = evaluate(log, missing="skip", minimum=["question/*:accuracy=0.5"])["gates"]
    assert [(gate["scope"], gate["passed"]) for gate in gates] == [("question/q", True), ("question/r", False)]


def test_a_slice_with_no_labels_fails_a_gate_on_every_slice():
    log = [row(0, plan="free", label="a"), row(1, plan="paid", label=None), row(2, label=None)]
    gates = evaluate(log, minimum=["field/plan/*:accuracy=0.5"])["gates"]
    assert [(gate["scope"], gate["passed"]) for gate in gates] == [
        ("field/plan/free", True),
        ("field/plan/paid", False),
    ]


def test_a_gate_on_coverage_excuses_only_the_abstentions_in_its_scope():
    log = [row(i, category=name, abstained=i % 2 == 0, label="a") for i, name in enumerate("xxyy")]
    assert evaluate(log, minimum=["category/x:accuracy=1", "category/x:coverage=0.5"])["passed"]
    assert evaluate(log, minimum=["accuracy=1", "category/*:coverage=0.5"])["passed"]
    for gate in ("accuracy=1", "category/y:accuracy=1", "option/answer/a:recall=1"):
        assert "'abstained' leaves out 1 of 4" in refused(evaluate, log, minimum=[gate, "category/x:coverage=0.5"])


def test_repeats_add_no_certainty():
    once = [row(i, RIGHT if i % 4 else WRONG, label="a") for i in range(40)]
    five = [one | {"try": i} for one in once for i in range(5)]
    widths = [
        evaluate(log, field=field, intervals=True)["intervals"]["overall"]["accuracy"]
        for log, field in ((once, None), (five, ["repeat=try"]))
    ]
    assert widths[1] == pytest.approx(widths[0], abs=0.02)
    assert_mentions(refused(evaluate, five), "duplicate id", "'try' (0)", "field={'repeat': 'NAME'}")
    five[1]["label"] = "b"
    assert "item 2, record '0': its label is not" in refused(evaluate, five, field=["repeat=try"])


def test_runs_are_compared_repeat_by_repeat():
    base = [row(0, repeat="x"), row(0, WRONG, repeat="y")]
    assert compare(base, base[::-1])["runs"][0]["flips"] == 0
    assert "repeat 'y'" in refused(compare, base, base[:1])


def test_missing_answers_count_against_each_run_alone():
    base, new = [row(0), row(1)], [row(1), {"id": 2, "answers": {"q": choice(**RIGHT)}}, {"id": 0, "error": "x"}]
    [run] = compare(base, new, labels=LABELS, missing="wrong")["runs"]
    assert (run["fixed"], run["broken"]) == (1, 1)
    assert "needs labels" in refused(compare, base, new, missing="wrong")


def test_where_picks_records_or_picks_among_a_records_rows():
    log = [row(0, plan="free", ok=True), row(1, WRONG, plan="paid", ok=True), row(2, plan="team", ok=False)]
    assert counts(evaluate(log, LABELS, where={"plan": "free"})) == (1, 1, {})
    assert counts(evaluate(log, LABELS, where=["plan=free", "plan=paid", "plan=team", "ok=TRUE"])) == (2, 1 / 2, {})
    crashed = [row(i, phase="warmup") for i in (0, 1)] + [row(i, phase="timed") for i in (0, 2)]
    assert "no prediction for 1 labelled record" in refused(evaluate, crashed, LABELS, where={"phase": "timed"})
    assert "Did you mean 'plan'" in refused(evaluate, log, LABELS, where={"pln": "free"})
    assert "'free', 'paid'" in refused(evaluate, log, LABELS, where={"plan": "fre"})


def test_a_named_field_is_never_filled_from_the_usual_one():
    log = [row(0, truth="b", label="a"), row(1, truth=None, label="a")]
    assert counts(evaluate(log, field={"label": "truth"})) == (1, 0, {"unlabeled": 1})
    assert "Did you mean 'truth'" in refused(evaluate, log, field={"label": "truht"})
    late = [row(i, label="a") for i in range(5000)] + [row("last", truth="b", label="a")]
    assert "others have only 'label'" in refused(evaluate, late, field={"label": "truth"})


@pytest.mark.parametrize("blank", [None, math.nan, "", " ", "NaN"])
def test_no_label(blank):
    assert counts(evaluate([row(0, label="a"), row(1, label=blank)])) == (1, 1, {"unlabeled": 1})
    labels = [LABELS[0], {"id": 1, "expected": {"q": blank}}, {"id": "unpredicted", "expected": blank}]
    assert counts(evaluate([row(0), row(1)], labels)) == (1, 1, {"unlabeled": 1})


def test_an_option_may_be_called_nan():
    assert counts(evaluate([row(0, {"nan": 0.1, "yue": 0.9}, label="nan"), row(1, label="a")])) == (2, 1 / 2, {})


@pytest.mark.parametrize(
    "damaged",
    [
        {"Expected": {"q": "b"}},
        {"expectd": {"q": "b"}},
        {},
        {"Expected": {"q": "b"}, "gold": {}},
        {"questions": {"q": {"Label": "b"}}},
    ],
)
def test_a_row_that_lacks_the_others_label_field(damaged):
    assert "labels, item 3" in refused(evaluate, [row(i) for i in range(3)], [*LABELS[:2], {"id": 2, **damaged}])


def test_a_row_that_lists_its_questions_may_omit_all_labels_where_others_omit_some():
    log = [{"id": i, "answers": {"q": noul(0.9), "r": noul(0.9)}} for i in range(2)]
    unlabelled = {"id": 1, "questions": {"q": {"type": "noul"}, "r": {"type": "noul"}}}
    some, both = (unlabelled | {"id": 0, "expected": labels} for labels in ({"q": True}, {"q": True, "r": True}))
    assert counts(evaluate(log, [some, unlabelled])) == (1, 1, {"unlabeled": 3})
    assert "no field for labels" in refused(evaluate, log, [both, unlabelled])
    assert "no field for labels" in refused(evaluate, log, [some, unlabelled | {"expectd": {"q": False}}])
    record_of_old = unlabelled | {"hidden": "1.npy"}
    assert counts(evaluate(log, [both, record_of_old])) == (2, 1, {"unlabeled": 2})


def test_the_question_of_a_flat_row():
    assert list(evaluate([row(0, label="a")])["by_question"]) == ["answer"]
    assert list(evaluate([row(0)], LABELS[:1])["by_question"]) == ["q"]
    assert list(evaluate([row(0, question="x")], [{"id": 0, "label": "a"}])["by_question"]) == ["x"]
    assert "several: 'q', 'r'" in refused(evaluate, [row(0)], [{"id": 0, "expected": {"q": "a", "r": "a"}}])


def test_label_may_name_a_choice_or_a_question():
    labels = [{"id": 0, "label": "a"}]
    assert counts(evaluate([{"id": 0, "label": "b", "confidence": 0.9}], labels, field={"choice": "label"})) == (
        1,
        0,
        {},
    )
    assert counts(evaluate([{"id": 0, "answers": {"label": choice(**RIGHT), "n": noul(1)}}], labels))[:2] == (1, 1)


def test_a_missing_type_comes_from_a_definition():
    def types(answer, label, **definition):
        labels = [{"id": 0, "expected": {"q": label}} | ({"questions": {"q": definition}} if definition else {})]
        return list(evaluate([{"id": 0, **answer}], labels)["by_type"])

    words, numbers = {"probs": {"Yes": 0.7, "No": 0.3}}, {"probs": {"0": 0.7, "1": 0.3}}
    assert types(words, True) == ["noul"]
    assert types(words, "Yes", type="choice") == types(numbers, 1) == ["choice"]
    assert types(numbers, "high", type="score", criteria=["low", "high"]) == ["score"]
    assert types({"probability": 0.7}, True, type="noul") == ["noul"]
    assert "a 'probability' but no type" in refused(types, {"probability": 0.7}, True)
    assert list(evaluate([{**numbers, "label": 1}], questions={"q": {"type": "score"}})["by_type"]) == ["score"]


def test_top_choices():
    log = [{"id": i, "choice": c, "confidence": p} for i, (c, p) in enumerate([("a", 0.2), ("A ", 0), ("c", 0.9)])]
    overall = evaluate(log, LABELS, questions={"q": {"type": "choice", "criteria": ["a", "b", "c"]}})["overall"]
    assert (overall["accuracy"], overall["ece"]) == pytest.approx((2 / 3, (0.8 + 1 + 0.9) / 3))
    assert "log_loss" not in overall
    assert "'choice', 'c', is not one of" in refused(
        evaluate, log, LABELS, questions={"q": {"type": "choice", "criteria": ["a", "b"]}}
    )
    assert "from 0 to 1" in refused(evaluate, [{"choice": "a", "confidence": 90, "label": "a"}])
    full = [row(i, {"a": 0.5, "b": 0.3, "c": 0.2}) for i in range(3)]
    assert compare(full, log)["runs"][0]["flips"] == 1


def test_free_text_is_refused_as_choices():
    log = [{"choice": f"text {i}", "confidence": 1, "label": "a"} for i in range(6000)]
    assert "over the limit" in refused(evaluate, log)


@pytest.mark.parametrize(
    ("answer", "label", "message"),
    [
        (choice(a=0.05, b=0.9, c=0.05) | {"choice": "a"}, "a", "not the top"),
        ({"type": "choice", "logits": {"a": 0, "b": 3}, "choice": "a"}, "a", "not the top"),
        (choice(a=0.1, b=0.9) | {"choice": "z"}, "a", "not one of"),
        (noul(0.1, probabilities={"true": 0.9, "false": 0.1}), True, "its 'noul' is 0.1"),
        (choice(a=True, b=False), "a", "must be numbers"),
        ({"type": "choice", "logits": {"a": True, "b": 0.5}}, "a", "must be numbers"),
        ({"type": "choice", "option_ids": ["a", "b"], "probs": [True, 0]}, "a", "must be numbers"),
        (choice(a="0.5", b="0.5"), "a", "must be numbers"),
        (noul(True), True, "must be numbers"),
        (choice(a=10**400, b=0), "a", "must be numbers"),
        (choice(a=1.02, b=0), "a", "from 0 to 1"),
        (choice(a=0.9, b=0.1) | {"logits": {"a": 0, "b": 1}}, "a", "different top options"),
        (choice(**{f"o{i}": 0.6 * (i == 0) for i in range(77)}), "o0", "sum to 1"),
        (choice(**{f"o{i}": 0.821 * (i == 0) for i in range(77)}), "o0", "sum to 1"),
        (STARS | {"legend": {"0": "1", "1": "2", "2": "3"}}, "2.0", "numbers another level"),
        (STARS | {"legend": {"0": "1", "1": "2", "2": "3"}}, "1.5", "numbers another level"),
        (noul(0.5), {"true": 0.2}, "both 'true' and 'false'"),
        (noul(0.5), {"probabilities": {"no": 0.2}}, "both 'true' and 'false'"),
        (noul(0.5), {"noul": 80}, "from 0 to 1"),
        (STARS | {"legend": {"0": "1", "1": "2", "2": "3"}}, "2", "numbers another level"),
        (STARS | {"legend": {"0": "low", "1": "high"}}, 1, "2 levels"),
        (STARS | {"legend": {"1": "a", "2": "b", "3": "c"}}, 1, "from 0"),
    ],
)
def test_contradictions(answer, label, message):
    assert_mentions(refused(evaluate, *single_question((answer, label))), "record 'r1', question 'q'", message)


def test_rounding_is_no_contradiction():
    pairs = [
        (choice(a=0.49, b=0.5) | {"choice": "a"}, "b"),
        (noul(0.93, probabilities={"true": 0.9251, "false": 0.0749}), True),
        (choice(a=1.0000012, b=0), "a"),
    ]
    overall = evaluate(*single_question(*pairs))["overall"]
    assert (overall["accuracy"], overall["log_loss"]) == pytest.approx((1, -math.log(0.5 * 0.9251) / 3), abs=1e-12)


def test_a_legend_and_criteria():
    def accuracy(legend, label="good"):
        question = {"type": "score", "criteria": ["bad", {"is": "fine"}, "good"], "label": label}
        predictions = [{"id": 0, "answers": {"q": STARS | {"legend": dict(zip("012", legend, strict=True))}}}]
        return evaluate(predictions, [{"id": 0, "questions": {"q": question}}])["overall"]["accuracy"]

    assert accuracy(["bad", {"is": "fine"}, "Good"]) == accuracy(["bad", '{"is": "fine"}', "good"]) == 1
    assert accuracy("012") == 1
    assert "'legend' is 'good'" in refused(accuracy, ["good", {"is": "fine"}, "bad"], label=2)


def test_a_soft_label_of_many_options_is_looked_up_not_searched():
    options = [f"Option {i}" for i in range(40_000)]
    answer = choice(**dict.fromkeys(options, 1 / 40_000))
    report = evaluate(*single_question((answer, {text.lower(): 1 for text in options})))
    assert report["overall"]["log_loss"] == pytest.approx(math.log(40_000))


def test_order_does_not_pair_the_same_ids_in_another_order():
    log = [row(i) for i in (0, 2, 1)]
    assert "record 2 is '1' here, and '2' there" in refused(evaluate, log, LABELS, join="order")
    assert "another order" in refused(compare, log, log[::-1], join="order")
    shifted = [row(i + 1) for i in range(3)]
    assert "another order" in refused(evaluate, shifted, LABELS, join="order")
    assert evaluate(shifted, LABELS, join="order", field={"id": ""})["overall"]["n"] == 3
    assert evaluate([row(f"response-{i}") for i in range(3)], LABELS, join="order")["overall"]["n"] == 3


def test_runs_without_ids_must_carry_the_same_labels():
    log = [{"probs": RIGHT, "label": "a"}, {"probs": WRONG, "label": "b"}]
    assert compare(log, log)["runs"][0]["flips"] == 0
    assert "its label is not the one in base" in refused(compare, log, log[::-1])
    assert "join='order'" in refused(compare, log, log, field={"label": ""})


def test_categories():
    log = [row(0, kind="x", category="ignored"), row(1, kind="y"), row(2, kind=None)]
    assert evaluate(log, LABELS)["by_category"] == {}
    assert {"x", "y"} <= evaluate(log, LABELS, field={"category": "kind"})["by_category"].keys()
    split = [row(0, question=name, category=name, label="a") for name in "qr"]
    assert "on another row" in refused(evaluate, split)


@pytest.mark.parametrize(
    "change",
    [
        {"id": "\ud800"},
        {"question": "\ud800"},
        {"category": "\ud800"},
        {"repeat": "\ud800"},
        {"probabilities": {"\ud800": 0.5, "a": 0.5}},
        {"answers": {"\ud800": noul(0.5)}},
        {"label": {"\ud800": "a"}},
        {"choice": "\ud800", "probabilities": None, "confidence": 1},
    ],
)
def test_half_a_surrogate_pair(change):
    assert "surrogate" in refused(evaluate, [row(0, label="a") | change])


def test_a_path_that_no_file_can_have():
    for path in ("\ud800", "a\0b"):
        assert "expected the path" in refused(evaluate, path)
        assert "expected the path" in refused(evaluate, [row(0, label="a")], questions=path)


def test_what_a_prediction_says_of_its_making_follows_its_answers():
    made = {"model": "sha256:a", "config": "sha256:b", "truncated": True, "usage": {"input_tokens": 7}}
    made["calibration"] = "sha256:c"
    log = [{"id": 1, "answers": {"q": noul(0.2, decision=True)}, **made}, {"id": 0, "answers": {"q": noul(0.9)}}]
    answers, _ = read_labelled(log, [{"id": i, "label": True} for i in range(2)], ReadSettings())
    assert answers.origins == [Origin("sha256:a", "sha256:b", None, "sha256:c")]
    assert answers.truncated.tolist() == [False, True]
    assert answers.input_tokens.tolist() == [-1, 7]
    assert answers.decision.tolist() == [-1, answers.catalog.questions[0].options.index("true")]


def test_training_labels_may_be_flat_too():
    train = [{"label": label} for label in ("a", "a", "A", "b", None)]
    average = evaluate([row(0, label="a")], train=train)["baselines"]["average answer"]
    assert average["overall"]["log_loss"] == pytest.approx(-math.log(3 / 4))


@pytest.mark.parametrize(
    ("failed", "where"),
    [
        ({"error": "boom", "status": "error"}, "status=ok"),
        ({"error": "boom", "status": "failed"}, "status=ok"),
        ({"errors": ["boom"], "success": False}, "success=true"),
        ({"answer": {"status": "error"}}, "answer.status=ok"),
        ({"probabilities": None}, "status=ok"),
    ],
)
@pytest.mark.parametrize("with_ids", [True, False])
def test_where_hides_no_failure_however_it_is_reported(failed, where, with_ids):
    fine = {"probabilities": RIGHT, "status": "ok", "success": True, "answer": {"status": "ok"}}
    log = [one | {"label": "a"} | ({"id": i} if with_ids else {}) for i, one in enumerate([fine, failed])]
    assert counts(evaluate(log, where=where, missing="wrong")) == (2, 1 / 2, {})


def test_a_mistyped_name_for_errors_hides_no_failure():
    assert "'timeout'" in refused(evaluate, [row(0), row(1), row(2, error="timeout")], LABELS, field={"error": "eror"})


def test_a_record_that_failed_scores_no_better_than_one_that_is_absent():
    log = [row(i, repeat=repeat) for i in (0, 1) for repeat in range(3)]
    for failed in ([], [{"id": 2, "error": "timeout"}]):
        assert counts(evaluate(log + failed, LABELS, missing="wrong")) == (9, 2 / 3, {})


def test_where_on_the_question_charges_a_failed_record_for_that_question_alone():
    log = [row(0, question="q"), row(0, question="r"), {"id": 1, "error": "timeout"}]
    labels = [{"id": i, "expected": {"q": "a", "r": "a"}} for i in (0, 1)]
    assert counts(evaluate(log, labels, where="question=q", missing="wrong")) == (2, 1 / 2, {})
