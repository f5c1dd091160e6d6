import json
import math

import pytest

import clef_cli
from tests.support.cases import choice, noul, single_question
from tests.support.running import SAMPLE, assert_mentions, clef, clef_json, refusal

ANSWERS = {
    "team": choice(a=0.1, z=0.9),
    "urgent": {"type": "noul", "probabilities": {"false": 0.75, "true": 0.25}},
    "anger": {"type": "score", "probabilities": {"2": 0.5, "0": 0.2, "1": 0.3}},
}
QUESTIONS = {
    "team": {"type": "choice", "criteria": ["z", "a"]},
    "urgent": {"type": "noul"},
    "anger": {"type": "score", "criteria": ["calm", "curt", "furious"]},
}
EXPECTED = {"team": "z", "urgent": False, "anger": 1}
LOG_LOSS = -math.log(0.9 * 0.75 * 0.3) / 3


def refused(*arguments):
    with pytest.raises(clef_cli.ClefError) as caught:
        clef_cli.evaluate(*arguments)
    return str(caught.value)


def each(change):
    return {name: {"type": answer["type"], **change(answer["probabilities"])} for name, answer in ANSWERS.items()}


LISTS = each(lambda p: {"option_ids": list(p), "probs": list(p.values())})
PREDICTION_FORMS = {
    "a response": [{"id": 17, "answers": ANSWERS | {"urgent": noul(0.25)}}],
    "wrapped by Workers AI": [{"id": 17, "success": True, "result": {"answers": ANSWERS}}],
    "logits only": [{"id": 17, "answers": each(lambda p: {"logits": {k: math.log(v) + 3 for k, v in p.items()}})}],
    "probabilities beside logits": [
        {"id": 17, "answers": each(lambda p: {"probabilities": p, "logits": dict.fromkeys(p, 0)})}
    ],
    "parallel lists": [{"record_id": "17", "answers": LISTS}],
    "a row per question": [{"record_id": 17, "question_id": name, **answer} for name, answer in LISTS.items()],
}
LABEL_FORMS = {
    "labels": {"labels": EXPECTED},
    "loosely spelt": {"expected": {"team": " Z ", "urgent": "NO", "anger": "1"}},
    "inside questions": {"questions": {k: q | {"label": EXPECTED[k]} for k, q in QUESTIONS.items()}},
    "a level's text": {"questions": QUESTIONS, "expected": EXPECTED | {"anger": "curt", "urgent": 0}},
    "gold": {"gold": {"team": {"z": 3, "a": 0}, "urgent": {"probabilities": {"false": 1.0}}, "anger": 1}},
    "JSON as text": {"questions": json.dumps(QUESTIONS), "expected": json.dumps(EXPECTED), "gold": {"team": None}},
}


@pytest.mark.parametrize("form", PREDICTION_FORMS)
def test_forms_of_predictions(files, form):
    report = clef_cli.evaluate(*files(PREDICTION_FORMS[form], [{"id": "17", "expected": EXPECTED}]))
    assert report["overall"]["log_loss"] == pytest.approx(LOG_LOSS)
    assert report["by_question"]["team"]["accuracy"] == 1
    assert report["by_question"]["team"]["log_loss"] == pytest.approx(0.105361, abs=1e-6)


@pytest.mark.parametrize("form", LABEL_FORMS)
def test_forms_of_labels_give_one_report_and_one_hash(form):
    reports = [
        clef_cli.evaluate([{"id": 1, "answers": ANSWERS}], [{"id": 1, **fields}])
        for fields in (LABEL_FORMS[form], {"expected": EXPECTED}, {"expected": EXPECTED | {"team": "a"}})
    ]
    assert reports[0] == reports[1]
    assert reports[0]["signature"]["labels"] != reports[2]["signature"]["labels"]


def test_a_catalog_gives_levels_their_texts(files, tmp_path):
    (catalog := tmp_path / "catalog.json").write_text(json.dumps(QUESTIONS))
    both = files([{"id": 1, "answers": ANSWERS}], [{"id": 1, "expected": EXPECTED | {"anger": "curt"}}])
    assert "--questions" in refusal("eval", *both)
    assert clef_json("eval", *both, "--questions", catalog)["overall"]["log_loss"] == pytest.approx(LOG_LOSS)


def test_records_and_requests_serve_as_labels():
    predictions = list(clef_cli.score(SAMPLE / "records.jsonl"))
    reports = [clef_cli.evaluate(predictions, SAMPLE / f"{name}.jsonl") for name in ("labels", "records", "requests")]
    assert reports[0] == reports[1] == reports[2]


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        (choice(a=0, b=0), "sum to 1"),
        (choice(a=0.5, b=0.44), "sum to 1"),
        (choice(a=2.1, b=-1.1), "logits belong under 'logits'"),
        (choice(a=None, b=1), "must be numbers"),
        ({"type": "choice", "choice": "a"}, "neither 'probabilities' nor 'logits'"),
        ({"type": "choice", "probabilities": [0.5, 0.5]}, "option_ids"),
        ({"type": 1, "probabilities": {"a": 1}}, "noul, choice or score"),
        (choice(a=0.5, b=0.5) | {"logits": {"a": 0, "c": 0}}, "different options"),
    ],
)
def test_bad_answers(files, answer, message):
    both = files(*single_question((choice(a=0.5, b=0.5), "a"), (answer, "a")))
    assert_mentions(refused(*both), "p.jsonl, line 2, record 'r2', question 'q'", message)


def test_a_noul_out_of_range():
    assert_mentions(refused(*single_question((noul(1.3), True))), "record 'r1', question 'q'", "from 0 to 1")


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"gold": {"team": {"a": 0, "z": 0}}}, "all zero"),
        ({"gold": {"team": {"a": -1, "z": 2}}}, "0 or more"),
        ({"expected": {"taem": "a"}}, "Did you mean 'team'"),
        ({"expected": {"team": "b"}}, "not one of the options"),
        ({"expected": {"urgent": 0.5}}, "not true, false"),
        ({"expected": {"anger": 3}}, "from 0 to 2"),
        ({"expected": {"anger": True}}, "from 0 to 2"),
        ({"expected": {"team": "a"}, "gold": {"team": "a"}}, "two labels"),
        (
            {"questions": {"anger": {"type": "score", "criteria": ["1", "2", "3"], "label": "1"}}},
            "numbers another level",
        ),
        (
            {"questions": {"team": {"type": "choice", "criteria": ["a", "y"], "label": "a"}}},
            "'a', 'z' in the predictions",
        ),
        ({"questions": {"team": {"type": "noul", "label": True}}}, "a choice question in the predictions"),
        ({"expected": {"team": None}}, "nothing is left to evaluate"),
    ],
)
def test_bad_labels(files, fields, message):
    assert_mentions(refused(*files([{"id": 1, "answers": ANSWERS}], [{"id": 1, **fields}])), "l.jsonl", message)


def test_a_loose_label_that_fits_two_options_is_refused():
    assert clef_cli.evaluate(*single_question((choice(ab=0.9, AB=0.1), "ab")))["overall"]["accuracy"] == 1
    with pytest.raises(clef_cli.ClefError, match="fits several"):
        clef_cli.evaluate(*single_question((choice(ab=0.9, AB=0.1), "Ab")))


def test_labels_without_predictions_are_an_error_unless_skipped(files):
    predictions, labels = single_question(*[(noul(0.9), True)] * 3)
    both = files([predictions[0], predictions[1] | {"id": "other"}], labels)
    assert_mentions(refusal("eval", *both), "'r2', 'r3'", "--missing skip")
    assert clef_json("eval", *both, "--missing", "skip")["skipped"] == {"unlabeled": 1, "unpredicted": 2}


def test_files_without_ids_are_joined_by_order_only_on_request(files):
    predictions, labels = single_question(*[(noul(0.92 - i / 15), i < 7) for i in range(12)])
    both = files([{"answers": row["answers"]} for row in predictions], labels)
    assert "--join order" in refusal("eval", *both)
    assert clef_json("eval", *both, "--join", "order")["overall"]["accuracy"] == 1
    assert "joined by order" in clef("eval", *both, "--join", "order").stdout
    assert "equal counts" in refusal("eval", *files(predictions, labels[:-1]), "--join", "order")


def test_duplicates(files):
    predictions, labels = single_question((noul(0.9), True))
    piece = {"record_id": "r1", "question_id": "q", **noul(0.9)}
    for both in (
        (predictions * 2, labels),
        (predictions, labels * 2),
        ([piece] * 2, labels),
        ([*predictions, piece], labels),
    ):
        assert_mentions(refused(*files(*both)), "line 2", "duplicate")


def test_the_wrong_files(files):
    predictions, labels = files(*single_question((noul(0.9), True)))
    assert "wrong order" in refused(labels, predictions)
    assert "`clef compare`" in refused(predictions, predictions)
    assert "`clef score`" in refused(SAMPLE / "records.jsonl", labels)
    nameless = [{"record_id": None, "question_id": "q", **noul(0.9)}]
    assert "no 'id'" in refused(*files(nameless, [{"id": 1, "expected": {"q": True}}]))


def test_two_questions_under_one_key(files):
    predictions = [{"id": 1, "answers": {"c": noul(0.9)}}, {"id": 2, "answers": {"b/c": noul(0.9)}}]
    labels = [{"id": 1, "category": "a/b", "expected": {"c": 1}}, {"id": 2, "category": "a", "expected": {"b/c": 1}}]
    assert "both be reported as 'a/b/c'" in refused(*files(predictions, labels))


def test_two_heads_in_one_file_are_named(files):
    predictions, labels = single_question((noul(0.9), True), (noul(0.9), True))
    both = files([row | {"model": f"sha256:{i}"} for i, row in enumerate(predictions)], labels)
    assert "2 different heads: sha256:0, sha256:1" in clef("eval", *both).stdout


def test_categories_that_look_alike_are_named(files):
    predictions, labels = single_question((noul(0.9), True), (noul(0.9), True))
    both = files(predictions, [row | {"category": name} for row, name in zip(labels, ("email", "Email "), strict=True)])
    assert "counted apart: 'Email ', 'email'" in clef("eval", *both).stdout
