"""`predict` with a local model, whose backbone is a stand-in."""

import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import clef_cli
from clef_cli import ClefError
from clef_cli.jobs.job import Listener
from tests.extraction.test_extractor import MODEL, backbone, requests  # noqa: F401 (a fixture)
from tests.support.running import assert_mentions, read_lines, write_lines

pytestmark = pytest.mark.usefixtures("backbone")


def with_a_failure(count, place):
    rows = requests(*[1] * count)
    rows[place]["state"] = "!"
    return rows


def ids(lines):
    return [line["id"] for line in lines]


def test_it_is_extract_then_score_to_the_bit(tmp_path):
    source = write_lines(tmp_path / "requests.jsonl", requests(*range(0, 3000, 200)))  # more than one batch
    records = clef_cli.extract(source, tmp_path / "cache", MODEL, max_length=3000)["records"]
    expected = list(clef_cli.score(records, MODEL))
    assert list(clef_cli.predict(source, MODEL, max_length=3000)) == expected
    assert {line["truncated"] for line in expected} == {True, False}


def test_a_failure_costs_no_finished_work_and_resuming_does_the_rest(backbone, tmp_path):  # noqa: F811
    output = tmp_path / "p.jsonl"
    with pytest.raises(ClefError, match="item 4, record 'r3': NaN"):
        clef_cli.predict(with_a_failure(6, 3), MODEL, output=output)
    assert len(backbone.batches) == 4
    clef_cli.predict(requests(*[1] * 6), MODEL, output=output, resume=True)
    assert len(backbone.batches) == 3
    assert ids(read_lines(output)) == [f"r{i}" for i in range(6)]


def test_resuming_refuses_other_settings(tmp_path):
    clef_cli.predict(with_a_failure(2, 1), MODEL, output=tmp_path / "p.jsonl", keep_going=True)
    with pytest.raises(ClefError, match="max_length= changed"):
        clef_cli.predict(requests(1, 1), MODEL, output=tmp_path / "p.jsonl", resume=True, max_length=5000)


def test_each_request_is_counted_once_as_it_leaves_the_backbone(backbone, tmp_path):  # noqa: F811
    class Counter(Listener):
        def advance(self, *, reused):
            counted.append(len(backbone.batches))

    counted, output = [], tmp_path / "p.jsonl"
    totals = clef_cli.predict(with_a_failure(3, 1), MODEL, output=output, keep_going=True, listener=Counter())
    assert counted == [1, 2, 3]
    assert ids(read_lines(output)) == ["r0", "r2"]
    assert_mentions(totals["errors"], "r1", "NaN")


def test_the_backbone_keeps_its_blas_threads(backbone, monkeypatch):  # noqa: F811
    def run(prompts, run=backbone.run):
        seen.update(pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas")
        return run(prompts)

    seen = set()
    monkeypatch.setattr(backbone, "run", run)
    with threadpool_limits(2, "blas"):
        list(clef_cli.predict(requests(1, 1), MODEL))
    assert seen <= {2}


def test_the_output_may_not_replace_the_requests(tmp_path):
    source = write_lines(tmp_path / "requests.jsonl", requests(1))
    with pytest.raises(ClefError, match="input"):
        clef_cli.predict(source, MODEL, output=source)
    assert read_lines(source) == requests(1)
