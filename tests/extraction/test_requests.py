import json
import math

import pytest

import clef_cli
from clef_cli.extraction.requests import RequestReader
from tests.support.cases import choice, noul
from tests.support.running import assert_mentions

CATALOG = {
    "team": {"type": "choice", "instructions": "Which team?", "criteria": {"sales": "New", "legal": "Old"}},
    "urgent": {"type": "noul"},
    "stars": {"type": "score", "criteria": ["1", "2", "3"]},
}
REQUEST = {"state": "Hello", "questions": CATALOG}


def read(source, *arguments, **keywords):
    reader = RequestReader(source, *arguments, **keywords)
    reader.check()
    return [reader.read(row) for row in reader.rows()]


def refusal(*arguments, **keywords):
    with pytest.raises(clef_cli.ClefError) as caught:
        read(*arguments, **keywords)
    return str(caught.value)


@pytest.fixture
def tickets(tmp_path):
    path = tmp_path / "tickets.csv"
    path.write_text(
        'ID;Text;Team;urgent;stars;plan;hidden\nt1;" Two\nlines";SALES;yes;3;free;x\nt2;Thanks;;;NaN;paid;\n',
        "utf-8-sig",
    )
    return path


def test_a_request_is_read_the_same_whatever_came_before_it():
    all_criteria = [{"a": "first", "b": "second"}, {"b": "second", "a": "first"}, ["b", "a"], [1, 0], [True, False]]
    rows = [{"state": "", "questions": {"q": {"type": "choice", "criteria": criteria}}} for criteria in all_criteria]
    for request, criteria in zip(read(rows), all_criteria, strict=True):
        [asked] = request.questions
        assert asked.question.options == tuple(str(option).lower() for option in criteria)
        assert asked.descriptions == (criteria if isinstance(criteria, dict) else {})


def test_a_spreadsheet_asks_the_catalogs_questions_and_carries_its_other_columns(tickets):
    first, second = read(tickets, CATALOG, ["state=text"])
    [same] = read([{"id": "t1", "state": " Two\nlines", "questions": CATALOG}])
    assert (first.id, first.state, first.questions) == (same.id, same.state, same.questions)
    assert first.carried == {
        "expected": {"team": "sales", "urgent": "true", "stars": 2},
        "plan": "free",
        "own_hidden": "x",
    }
    assert second.carried == {"expected": None, "plan": "paid", "own_hidden": None}


def test_a_spreadsheets_mistakes_are_named(tickets):
    assert_mentions(refusal(tickets, CATALOG), "row 2", "'Text'", "field={'state': 'NAME'}")
    assert "questions=" in refusal(tickets, field={"state": "text"})
    assert "Did you mean 'Text'" in refusal(tickets, CATALOG, {"state": "Texts"})
    assert "was not used" in refusal(tickets, CATALOG, {"state": ["Text", "plan"]})
    assert "no role 'choice'" in refusal(tickets, CATALOG, {"choice": "Team"})
    tickets.write_text(tickets.read_text() + "t3;Last;marketing;;;;\n")
    assert_mentions(refusal(tickets, CATALOG, {"state": "text"}), "row 4, record 't3', question 'team'", "'marketing'")


def test_a_folder_and_a_document_give_ids(tmp_path):
    for stem in ("10", "9"):
        (tmp_path / f"{stem}.json").write_text(json.dumps(REQUEST | {"id": "inner"}, indent=1))
    assert [request.id for request in read(tmp_path)] == ["9", "10"]
    (document := tmp_path / "all.txt").write_text(json.dumps({"cases": {"a": REQUEST, "b": REQUEST}}, indent=1))
    assert [request.id for request in read(document, field={"rows": "cases"})] == ["a", "b"]
    assert "field={'rows': 'NAME'}" in refusal(document)


def test_a_row_may_list_some_of_the_catalogs_questions():
    [request] = read([{"state": "", "questions": ["urgent"], "label": "no"}], CATALOG)
    assert [asked.question.id for asked in request.questions] == ["urgent"]
    assert request.carried == {"expected": {"urgent": "false"}}


def test_carried_labels_mean_what_the_requests_meant():
    """The level whose text is "2" is level 1, in a record that keeps the texts too."""
    labels = {"gold": {"urgent": {"noul": 0.8}, "team": {"label": "legal"}}, "expected": {"stars": 1}}
    [request] = read([{"id": 1, **REQUEST, **labels}])
    stars = {"type": "score", "probabilities": {"0": 0.1, "1": 0.7, "2": 0.2}}
    predictions = [{"id": 1, "answers": {"team": choice(sales=0.3, legal=0.7), "urgent": noul(0.6), "stars": stars}}]
    reports = [clef_cli.evaluate(predictions, [{"id": 1, **REQUEST, **row}]) for row in (labels, request.carried)]
    assert reports[0] == reports[1]
    assert request.questions[2].levels == ("1", "2", "3")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"assets": [{"type": "image"}]}, "has assets"),
        ({"images": ["a.png"]}, "has images"),
        ({"files": ["data:image/png;base64,AAAA"]}, "has files"),
        ({"id": "\ud800"}, "surrogate"),
        ({"state": {"a": "\ud800"}}, "surrogate"),
        ({"state": [math.nan]}, "NaN"),
        ({"questions": {"\ud800": {"type": "noul"}}}, "surrogate"),
        ({"questions": {"q": {"type": "score", "criteria": [10**400, 1]}}}, "too large"),
        ({"questions": {"q": {"type": "choice", "criteria": [10**400, 1]}}}, "too large"),
        ({"Expected": {"urgent": True}}, "'Expected' for 'expected'"),
        ({"questions": {}}, "no questions"),
    ],
)
def test_bad_requests(change, message):
    assert_mentions(refusal([REQUEST, REQUEST | change]), "requests, item 2", message)


def test_ids_are_unique():
    assert "duplicate id" in refusal([REQUEST | {"id": 2}, REQUEST])
