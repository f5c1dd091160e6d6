import json
import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import clef_cli
from clef_cli.reports.document import View
from clef_cli.reports.trace_report import describe_trace
from tests.support.plain_head import PlainHead
from tests.support.running import GOLDEN, assert_mentions, clef, clef_json, logits_of, refusal
from tests.support.workloads import bfloat16_bits

ORDER = [
    *("input_ids", "question_spans", "option_spans", "types", "hidden", "hidden_norm", "memory_projection"),
    *("question_means", "option_means", "lexical", "options"),
    *(f"evidence_layers.{i}{part}" for i in range(2) for part in (".attention", "")),
    "fields",
    *(f"layers.{i}{part}" for i in range(4) for part in (".self_attn", ".multihead_attn", "")),
    *("field_norm", "option_norm", "prior", "logits"),
]


class Port(PlainHead):
    """The plain head, keeping the output of each module that is a stage."""

    def dump(self, record, hidden):
        self.outputs = {"input_ids": np.array(record["input_ids"]), "hidden": hidden, "lexical": self.lexical(record)}
        logits = np.concatenate(list(self(record, hidden).values()))
        return {name: values for name, values in self.outputs.items() if name in ORDER} | {"logits": logits}

    def keep(self, name, values):
        self.outputs[name] = values.copy()
        return values

    def linear(self, name, x):
        return self.keep(name, super().linear(name, x))

    def norm(self, name, x):
        return self.keep(name, super().norm(name, x))

    def attention(self, name, x, memory):
        return self.keep(name, super().attention(name, x, memory))


@pytest.fixture
def stages(case):
    return Port(case.model).dump(case.record, case.hidden)


@pytest.fixture
def against(case):
    """Saves stages as a port's dump of each record, and compares."""
    (folder := case.folder / "port").mkdir()

    def compare(*dumps, **keywords):
        for number, dump in enumerate(dumps, 1):
            np.savez(folder / f"{number}.npz", **dump)
        return clef_cli.trace(case.write(*case.copies(max(1, len(dumps)))), against=folder, **keywords)

    return compare


def by_name(result):
    return {stage["name"]: stage for stage in result["stages"]}


def test_references_hold_every_stage_and_the_logits_that_score_gives(case, stages):
    clef("trace", case.write(*case.copies(2)), "-o", case.folder / "reference")
    saved = load_file(case.folder / "reference/2.safetensors")
    assert sorted(saved) == sorted(ORDER)
    for name, values in stages.items():
        np.testing.assert_allclose(saved[name], values, rtol=0, atol=5e-5, err_msg=name)
    assert np.array_equal(saved["logits"], logits_of(clef_cli.score(case.write())))
    assert saved["types"].tolist() == [1, 0, 2]
    result = clef_json("trace", case.write(*case.copies(2)), "--against", case.folder / "reference")
    assert [(stage["name"], stage["relative_error"]) for stage in result["stages"]] == [(name, 0) for name in ORDER]


def test_a_record_of_several_blocks_has_whole_token_stages(case, against):
    case.hidden = np.tile(case.hidden, (8, 1)) * np.linspace(1, 2, 48, dtype=np.float32)
    case.record["input_ids"] *= 8
    np.save(case.states, case.hidden)
    assert against(Port(case.model).dump(case.record, case.hidden))["passed"]


def test_a_right_port_passes_in_every_form(case, stages):
    for number, save in enumerate(
        [np.save, lambda path, x: x.astype("<i4" if x.dtype.kind == "i" else "<f4").tofile(f"{path}.bin")], 1
    ):
        (folder := case.folder / f"port/{number}").mkdir(parents=True)
        for name, values in stages.items():
            save(f"{folder / name}{'.npy' * (save is np.save)}", values[None])
    save_file(
        {name: np.ascontiguousarray(values) for name, values in stages.items()}, case.folder / "port/4.safetensors"
    )
    result = clef_cli.trace(case.write(*case.copies(5)), against=case.folder / "port")
    assert (result["first_divergent"], result["n_records"]) == (None, 3)
    assert [(stage["name"], stage["n_records"]) for stage in result["stages"]] == [
        (name, 3) for name in ORDER if name in stages
    ]
    assert "prior" in result["not_dumped"]


def test_the_worst_record_and_row_are_named(against, stages):
    wrong = stages["option_norm"].copy()
    wrong[7, 3] += 0.5
    result = against(stages, stages | {"option_norm": wrong}, stages)
    expected = {"record": 2, "id": "r1", "row": 7, "question": "q1", "option": "false", "passed": False}
    found = by_name(result)["option_norm"]
    assert {key: found[key] for key in expected} == expected
    assert found["max_error"] == pytest.approx(0.5, abs=1e-5)
    assert found["relative_error"] == pytest.approx(0.5 / np.linalg.norm(stages["option_norm"]), rel=1e-4)
    assert result["first_divergent"] == "option_norm"
    assert against(stages, stages | {"option_norm": wrong}, stages, tolerance=0.1)["passed"]


def test_the_ports_own_states_tell_the_backbones_error_from_the_heads(case, against):
    result = against(Port(case.model).dump(case.record, case.hidden.round(1)))
    assert [stage["name"] for stage in result["stages"] if not stage["passed"]] == ["hidden"]


@pytest.mark.parametrize(("change", "position"), [(lambda ids: np.delete(ids, 9), 9), (lambda ids: ids[:-1], 377)])
def test_other_token_ids_stop_a_record_at_their_first_position(against, stages, change, position):
    [stage] = against(stages | {"input_ids": change(stages["input_ids"]), "hidden": stages["hidden"][1:]})["stages"]
    assert (stage["name"], stage["passed"], stage["row"]) == ("input_ids", False, position)


@pytest.mark.parametrize("name", ["hidden", "layers.1.self_attn"])
def test_a_nan_is_a_divergence(against, stages, name):
    broken = stages[name].copy()
    broken[2, 0] = np.nan
    result = against(stages | {name: broken}, stages)
    assert (result["first_divergent"], by_name(result)[name]["row"]) == (name, 2)
    json.dumps(result, allow_nan=False)


def test_integers_are_exact_whatever_the_tolerance(against):
    assert against({"types": [1, 0, 1]}, tolerance=0.9)["first_divergent"] == "types"


def test_bfloat16_dumps_are_read(against, stages):
    result = against({"field_norm": bfloat16_bits(stages["field_norm"]).view("V2")})
    assert 1e-4 < result["stages"][0]["relative_error"] < 4e-3


@pytest.mark.parametrize(
    ("dumps", "message"),
    [
        ([{"field_nrom": np.zeros(3)}], "Did you mean 'field_norm'"),
        ([{"field_norm": np.zeros((32, 3))}], "expected [3, 32]"),
        ([{"logits": np.zeros(11)}], "expected [12]"),
        ([{"logits": np.zeros(12, int)}], "expected floats"),
        ([{"logits": np.zeros(12, object)}], "pickled"),
        ([{"logits": np.zeros(100_000)}], "far more than"),
        ([{}], "nothing to compare"),
        ([], "nothing to compare"),
    ],
)
def test_a_dump_that_cannot_be_compared(against, dumps, message):
    with pytest.raises(clef_cli.ClefError) as error:
        against(*dumps)
    assert message in str(error.value)


@pytest.mark.parametrize("name", ["0.npz", "2.npz", "r0.npz", "01.npz"])
def test_a_dump_that_belongs_to_no_one_record(case, against, stages, name):
    np.savez(case.folder / "port" / name, **stages)
    with pytest.raises(clef_cli.ClefError, match=name):
        against(stages)


def test_writing_replaces_earlier_references_but_never_a_ports_dumps(case, stages):
    for copies in (3, 1):
        clef_cli.trace(case.write(*case.copies(copies)), output=case.folder / "out")
    assert [path.name for path in (case.folder / "out").iterdir()] == ["1.safetensors"]
    save_file({"logits": stages["logits"]}, case.folder / "out/1.safetensors")
    assert "left alone" in refusal("trace", case.write(), "-o", case.folder / "out")


def test_a_divergence_exits_1_in_every_format(case, against, stages):
    against(stages | {"logits": stages["logits"] + 0.01})
    reports = [flag for suffix in ("json", "md", "xml") for flag in ("--report", case.folder / f"report.{suffix}")]
    done = clef("trace", case.write(), "--against", case.folder / "port", *reports, status=1)
    assert done.stdout.splitlines()[-1].startswith("First divergent stage: logits.")
    assert_mentions((case.folder / "report.xml").read_text(), 'failures="1"')
    assert_mentions((case.folder / "report.md").read_text(), "FAILED")


def test_the_compact_head_has_stages_of_its_own(tmp_path):
    records = GOLDEN / "compact/records.jsonl"
    clef_cli.trace(records, output=tmp_path / "reference")
    saved = load_file(tmp_path / "reference/1.safetensors")
    np.testing.assert_allclose(saved["logits"], logits_of([next(clef_cli.score(records))]), atol=1e-5)
    shutil.copytree(tmp_path / "reference", tmp_path / "port")
    saved["final_norm"][1] += 1
    save_file(saved, tmp_path / "port/1.safetensors")
    result = clef_cli.trace(records, against=tmp_path / "port")
    question = json.loads(records.read_text().splitlines()[0])["questions"][0]
    found = by_name(result)[result["first_divergent"]]
    assert (found["name"], found["question"], found["option"]) == (
        "final_norm",
        question["question_id"],
        question["option_ids"][0],
    )


def test_an_empty_name_is_not_the_working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(clef_cli.ClefError, match="must name a folder"):
        clef_cli.trace(GOLDEN / "head/records.jsonl", output="")


def test_a_loaded_model_takes_no_other_table(tmp_path):
    model = clef_cli.load_model(GOLDEN / "head/model")
    with pytest.raises(clef_cli.ClefError, match="belong to `load_model`"):
        clef_cli.trace(GOLDEN / "head/records.jsonl", model, output=tmp_path, lm_head=GOLDEN / "head/model")


def test_states_that_are_not_finite_clear_no_head(tmp_path):
    records, model = GOLDEN / "head/records.jsonl", GOLDEN / "head/model"
    clef_cli.trace(records, model, output=tmp_path)
    stages = load_file(tmp_path / "1.safetensors")
    save_file(stages | {"hidden": stages["hidden"] * np.nan}, tmp_path / "1.safetensors")
    result = clef_cli.trace(records, model, against=tmp_path)
    assert describe_trace(result, View()).blocks[-1].text.endswith("holds NaN or inf, or is not zero as it should be.")
