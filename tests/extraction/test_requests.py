from clef_cli.extraction.requests import read_request
from clef_cli.schema.labels import LabelReader


def test_a_request_is_read_the_same_whatever_came_before_it():
    reader = LabelReader()
    for criteria in ({"a": "first", "b": "second"}, {"b": "second", "a": "first"}, ["b", "a"], [1, 0], [True, False]):
        request = {"state": "", "questions": {"q": {"type": "choice", "criteria": criteria}}}
        [asked] = read_request(request, reader).questions
        assert asked.question.options == tuple(str(option).lower() for option in criteria)
        assert asked.descriptions == (criteria if isinstance(criteria, dict) else {})
