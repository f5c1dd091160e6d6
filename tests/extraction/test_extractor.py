"""All of `extract` but the backbone, whose place a stand-in takes so that no torch is needed."""

import subprocess
import sys

import numpy as np
import pytest

import clef_cli
from clef_cli import ClefError
from clef_cli.api.extract import open_encoder
from clef_cli.extraction.backbone import Encoded
from clef_cli.extraction.prompt import build_prompt
from clef_cli.extraction.requests import RequestReader
from clef_cli.schema.provenance import Provenance
from tests.support.running import GOLDEN, assert_mentions, read_lines, write_lines

MODEL = GOLDEN / "shipped/release"
QUESTIONS = {
    "team": {"type": "choice", "criteria": ["billing", "technical"]},
    "anger": {"type": "score", "criteria": ["calm", "cross"]},
}
ROWS = np.random.default_rng(0).standard_normal((256, 256), np.float32)


def requests(*lengths):
    return [
        {"id": f"r{i}", "state": "x" * length, "questions": QUESTIONS, "expected": {"team": "billing"}}
        for i, length in enumerate(lengths)
    ]


class StandIn:
    """A token is a byte, and its state a fixed row. A state with a "!" fails."""

    def __init__(self):
        self.provenance = Provenance("sha256:b", None, "sha256:t", "float32", None)
        self.memory, self.batches = 10**9, []

    def open(self, model, backbone, config, options):
        self.max_length, self.batch_tokens = options.max_length or 10**5, options.batch_tokens or 0
        self.batches = []
        return self

    def prepare(self, request):
        prompt = build_prompt(request, lambda text: list(text.encode()), self.max_length)
        return prompt, len(prompt.input_ids)

    def run(self, prompts):
        lengths = [len(prompt.input_ids) for prompt in prompts]
        self.batches.append(lengths)
        if len(lengths) * max(lengths) > self.memory:
            raise MemoryError
        if any(ord("!") in prompt.input_ids for prompt in prompts):
            raise ClefError("NaN.")
        return [self.encode(prompt) for prompt in prompts]

    def encode(self, prompt):
        lexical = np.stack([ROWS[list(ids)].mean(0) for ids in prompt.option_tokens])
        return Encoded(ROWS[prompt.input_ids], prompt.questions, prompt.truncated, lexical, prompt.input_ids)


@pytest.fixture
def backbone(monkeypatch):
    stand_in = StandIn()
    monkeypatch.setattr("clef_cli.api.extract.open_backbone", stand_in.open)
    return stand_in


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def extract(backbone, out):
    def run(source, **keywords):
        clef_cli.extract(source, out, MODEL, **keywords)
        return read_lines(out / "records.jsonl")

    return run


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_the_records_in_memory_are_those_that_are_saved(backbone, out):
    source = requests(5, 900, 0)
    result = clef_cli.extract(iter(source), out, MODEL, max_length=1000)
    assert result == {"records": str(out / "records.jsonl"), "done": 3, "failed": 0, "errors": [], "truncated": 1}
    reader = RequestReader(source)
    held = [record for _, record in open_encoder(reader, MODEL, max_length=1000)(reader.rows())]
    for in_memory, saved in zip(held, read_lines(out / "records.jsonl"), strict=True):
        for name in ("hidden", "lexical"):
            np.testing.assert_array_equal(in_memory[name], np.load(out / saved[name]), strict=True)
        assert in_memory | {name: saved[name] for name in ("hidden", "lexical")} == saved
        assert saved["provenance"] == backbone.provenance.to_json()
    assert [record.get("truncated") for record in held] == [None, True, None]
    assert len(list((out / "lexical").iterdir())) == 1


@pytest.mark.parametrize("name", ["hidden", "lexical"])
@pytest.mark.parametrize("damage", [lambda data: data[:-9], lambda data: data[:-4] + b"\0\0\0\0"])
def test_overwrite_replaces_a_cut_or_altered_array(extract, out, name, damage):
    path = out / extract(requests(3, 4))[0][name]
    before = contents(out)
    path.write_bytes(damage(path.read_bytes()))
    extract(requests(3, 4), overwrite=True)
    assert contents(out) == before


def test_overwrite_keeps_the_earlier_records_until_the_new_are_complete(extract, out):
    earlier = extract(requests(3, 4))
    with pytest.raises(ClefError, match="exists"):
        extract(requests(5))
    with pytest.raises(ClefError, match="NaN"):
        extract([*requests(5), {"state": "!", "questions": QUESTIONS}], overwrite=True)
    assert len(list(clef_cli.score(out / "records.jsonl", MODEL))) == len(earlier)
    [record] = extract(requests(6), overwrite=True)
    assert list((out / "hidden").iterdir()) == [out / record["hidden"]]


def test_resuming_after_mended_labels_runs_no_backbone(extract, backbone):
    source = requests(3, 4, 5)
    earlier = extract(source)
    source[0] |= {"expected": {"anger": "cross"}, "category": "email"}
    del source[1]["expected"]
    del earlier[1]["expected"]
    earlier[0] |= {"expected": {"anger": "1"}, "category": "email"}
    assert extract(source, resume=True) == earlier
    assert backbone.batches == []


def test_resuming_runs_only_new_requests_and_those_whose_array_is_lost(extract, backbone, out):
    first, second, _ = extract(requests(3, 4, 5))
    (out / first["hidden"]).unlink()
    (out / second["hidden"]).write_bytes((out / second["hidden"]).read_bytes()[:-1])
    records = extract(requests(3, 4, 5, 6), resume=True)
    assert backbone.batches == [[len(records[i]["input_ids"])] for i in (0, 1, 3)]
    assert len(list(clef_cli.score(out / "records.jsonl", MODEL))) == 4


@pytest.mark.parametrize(
    "change",
    [
        {"state": "another"},
        {"id": "another"},
        {"questions": QUESTIONS | {"anger": QUESTIONS["anger"] | {"instructions": "How angry?"}}},
        {"questions": QUESTIONS | {"anger": {"type": "score", "criteria": ["calm", "furious"]}}},
        {"questions": dict(reversed(QUESTIONS.items()))},
    ],
)
def test_resuming_refuses_a_request_that_changed(extract, change):
    extract(requests(3))
    with pytest.raises(ClefError, match="changed since"):
        extract([requests(3)[0] | change], resume=True)


@pytest.mark.parametrize("part", ["backbone", "adapter", "tokenizer", "dtype", "store", "max_length"])
def test_resuming_refuses_other_states(extract, backbone, part):
    extract(requests(3))
    keywords = {"store": {"store": "float16"}, "max_length": {"max_length": 5000}}.get(part, {})
    if not keywords:
        backbone.provenance = backbone.provenance._replace(**{part: "sha256:other"})
    with pytest.raises(ClefError, match=f"{part}.* changed"):
        extract(requests(3), resume=True, **keywords)


def test_a_fresh_start_that_stops_loses_no_finished_work(extract, backbone):
    bad = {"state": "!", "questions": QUESTIONS}
    for source in ([*requests(3, 4, 5), bad], [*requests(3), bad]):
        with pytest.raises(ClefError, match="NaN"):
            extract(source)
    extract(requests(3, 4, 5, 6), resume=True)
    assert len(backbone.batches) == 1


def test_batches_fit_their_budget_and_change_no_record(extract, backbone, out):
    source = requests(*np.random.default_rng(1).choice([0, 100, 300, 2000, 6000], 40))
    extract(source)
    one_by_one = contents(out)
    assert {len(batch) for batch in backbone.batches} == {1}
    extract(source, overwrite=True, batch_tokens=6000)
    assert contents(out) == one_by_one
    assert len(backbone.batches) < 25
    for batch in backbone.batches:
        assert len(batch) == 1 or (len(batch) * max(batch) <= 6000 and 2 * min(batch) >= max(batch))


def test_batches_shrink_for_good_when_memory_runs_out(extract, backbone):
    backbone.memory = 2500
    assert len(extract(requests(*[100] * 40), batch_tokens=10_000)) == 40
    failures = [batch for batch in backbone.batches if sum(batch) > backbone.memory]
    assert 0 < len(failures) <= 7  # only the first batch and its halves
    assert max(map(len, backbone.batches[-4:])) > 1


def test_one_bad_request_in_a_batch_fails_alone(backbone, out):
    source, backbone.memory = requests(1, 2, 3, 4, 5000, 6), 5000
    source[1]["state"], source[3]["images"] = "!", ["a.png"]
    result = clef_cli.extract(source, out, MODEL, batch_tokens=4000, keep_going=True)
    problems = [("item 2", "r1", "NaN"), ("item 4", "images"), ("item 5", "out of memory", "max_length")]
    for error, parts in zip(result["errors"], problems, strict=True):
        assert_mentions(error, *parts)
    assert [record["id"] for record in read_lines(out / "records.jsonl")] == ["r0", "r2", "r5"]


def test_a_spreadsheet_goes_to_a_report_with_its_columns(extract, tmp_path, out):
    tickets = tmp_path / "tickets.csv"
    tickets.write_text(
        'text,team,anger,channel\n"Charged twice, again",billing,cross,email\nIt crashes,technical,,chat\n'
    )
    records = extract(tickets, questions=QUESTIONS, field={"state": "text"})
    assert b"STATE:\nCharged twice, again\n\nSCHEMA" in bytes(records[0]["input_ids"])
    assert [(record["channel"], record["expected"]) for record in records] == [
        ("email", {"team": "billing", "anger": "1"}),
        ("chat", {"team": "technical"}),
    ]
    predictions = list(clef_cli.score(out / "records.jsonl", MODEL))
    assert predictions[0]["answers"]["anger"]["legend"] == {"0": "calm", "1": "cross"}
    assert clef_cli.evaluate(predictions, out / "records.jsonl")["overall"]["n"] == 3


def test_a_files_last_row_is_checked_before_torch_is_imported(tmp_path, out):
    source = write_lines(tmp_path / "requests.jsonl", [*requests(1, 2), {"questions": QUESTIONS}])
    code = "import sys; sys.modules['torch'] = None; from clef_cli.cli.app import main; main()"
    command = [sys.executable, "-c", code, "extract", source, "-o", out, "--model", MODEL]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert done.returncode == 2
    assert_mentions(done.stderr, "line 3", "state")
    assert not out.exists()


@pytest.mark.parametrize(
    "keywords", [{"dtype": "int8"}, {"store": "fp16"}, {"max_length": 0}, {"batch_tokens": -1}, {"shard": "3/2"}]
)
def test_a_bad_keyword_is_named(extract, keywords):
    with pytest.raises(ClefError, match=f"^{next(iter(keywords))}="):
        extract(requests(1), **keywords)
