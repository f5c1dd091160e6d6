"""The shapes in which people keep their logs: each command of cases.json, with its status and values."""

import json
import shlex
from functools import reduce

import pytest

from tests.support.running import ROOT, clef

FOLDER = ROOT / "tests/cases"
CASES = [case for group in json.loads((FOLDER / "cases.json").read_text()).values() for case in group]


def value_at(report, path):
    return reduce(lambda part, key: part[int(key) if isinstance(part, list) else key], path.split("."), report)


@pytest.mark.parametrize("case", CASES, ids=[case["command"] for case in CASES])
def test_case(case):
    done = clef(*shlex.split(case["command"]), "--format", "json", status=case["exit"], cwd=FOLDER)
    for path, expected in case.get("json", {}).items():
        assert value_at(json.loads(done.stdout), path) == pytest.approx(expected), path
    assert [text for text in case.get("says", ()) if text not in done.stderr] == []
    assert [text for text in case.get("never_says", ()) if text in done.stderr] == []
