import json
import os
import shutil
import threading

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import clef_cli
from clef_cli import threads
from tests.support.plain_head import PlainHead, softmax
from tests.support.running import (
    GOLDEN,
    SAMPLE,
    assert_logits,
    assert_mentions,
    clef,
    clef_json,
    logits_of,
    parse_lines,
    read_lines,
    refusal,
    write_lines,
)


def test_the_sample_beats_random_guessing_by_a_quarter():
    predictions = clef("score", SAMPLE / "records.jsonl").stdout
    report = clef_json("eval", "-", SAMPLE / "labels.jsonl", "--baselines", stdin=predictions)
    assert report["overall"]["accuracy"] >= report["baselines"]["random guess"]["overall"]["accuracy"] + 0.25


def test_answers_follow_from_the_logits(case):
    case.record["questions"][2]["option_ids"] = ["3", "1", "0", "2"]
    [prediction] = case.score()
    assert prediction["model"] == "sha256:" + clef_cli.inspect(case.model)["sha256"][:12]
    team, urgent, anger = prediction["answers"].values()
    for answer in (team, urgent, anger):
        probabilities = softmax(np.array(list(answer["logits"].values())))
        assert list(answer["probabilities"].values()) == pytest.approx(probabilities, rel=1e-12)
        assert answer["confidence"] == max(answer["probabilities"].values())
    assert team["choice"] == "option_003"
    assert urgent["noul"] == urgent["probabilities"]["true"]
    assert anger["score"] == pytest.approx(sum(int(level) * p for level, p in anger["probabilities"].items()))


def test_other_spellings_and_defaults(case):
    case.states.rename(case.folder / "17.npy")
    questions = [
        {"id": q["question_id"], spelling: kind, "span": q["question_span"], "option_spans": q["option_spans"]}
        for q, spelling, kind in zip(
            case.record["questions"], ("type", "type_id", "type"), ("choice", 0, "score"), strict=True
        )
    ]
    questions[0]["option_ids"] = list(range(6))
    case.record = {
        "record_id": 17,
        "ids": [*map(float, case.record["input_ids"])],
        "questions": questions,
        "media": None,
    }
    [prediction] = case.score()
    assert prediction["id"] == 17
    assert list(prediction["answers"]["q1"]["logits"]) == ["true", "false"]
    assert_logits([prediction], case.expected)


@pytest.mark.parametrize("span", [[5, 5], [9, 5], [-1, 5], [1.5, 4], [5, 10_000], [1, 2, 3], "1:3", [False, True]])
def test_a_bad_span_names_its_record_question_and_option(case, span):
    case.record["questions"][0]["option_spans"][2] = span
    assert_mentions(case.refusal(), "records.jsonl, line 1", "ticket-0000", "q0", "option_002", "start < end")


@pytest.mark.parametrize("token", [-1, 96])
def test_a_token_outside_the_table_matters_only_in_an_option(case, token):
    case.record["input_ids"][0] = token
    assert_logits(case.score(), case.expected)
    case.record["input_ids"][case.record["questions"][1]["option_spans"][1][0]] = token
    assert_mentions(case.refusal(), f"token id {token}", "0 to 95", "q1", "false")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda r: r.update(record_id="other"), "disagree"),
        (lambda r: r.update(ids=[1, 2]), "disagree"),
        (lambda r: r.update(id=1.5), "string or a 64-bit integer"),
        (lambda r: r.pop("id"), "no 'id'"),
        (lambda r: r.pop("input_ids"), "'input_ids' must be a list"),
        (lambda r: r["input_ids"].append(1.5), "whole numbers"),
        (lambda r: r["input_ids"].__setitem__(0, True), "whole numbers, found true"),
        (lambda r: r.update(hidden=[[1.0]]), "'hidden' must be the path"),
        (lambda r: r.update(hidden="gone.npy"), "gone.npy: No such file"),
        (lambda r: r.update(questions=[]), "at least one question"),
        (lambda r: r.update(questions={"q": {"type": "noul"}}, state="text"), "`clef extract`"),
        (lambda r: r["questions"][0].update(type="noul"), "disagree"),
        (lambda r: r["questions"][0].update(question_type=3), "noul, choice or score"),
        (lambda r: r["questions"][0].update(question_type=True), "noul, choice or score"),
        (lambda r: r["questions"][0].update(question_id="q1"), "two questions have this id"),
        (lambda r: r["questions"][0].pop("option_ids"), "'option_ids' must be a list"),
        (lambda r: r["questions"][0].update(option_ids=["a"] * 6), "given twice"),
        (lambda r: r["questions"][0].update(option_ids=["a"]), "6 option spans, but 1"),
        (lambda r: r["questions"][1].update(option_ids=["yes", "no"]), "'true', 'false'"),
        (lambda r: r["questions"][2].update(option_ids=["1", "2", "3", "4"]), "'0', '1', '2', '3'"),
    ],
)
def test_bad_fields(case, change, message):
    change(case.record)
    assert message in case.refusal()


def test_a_duplicate_id_even_as_a_number(case):
    records = case.write(case.record | {"id": 17}, case.record | {"id": "17"})
    assert_mentions(refusal("score", records), "line 2", "duplicate id", "line 1")


def test_extra_rows_are_an_error_unless_they_are_padding(case):
    rows = len(case.hidden)
    np.save(case.states, np.vstack([case.hidden, np.full_like(case.hidden[:2], np.nan)]))
    assert_mentions(case.refusal(), f"{rows + 2} rows", f"{rows} input ids", "--padding right")
    assert_logits(case.score("--padding", "right"), case.expected)
    np.save(case.states, case.hidden[:-1])
    assert_mentions(case.refusal("--padding", "right"), f"{rows - 1} rows")


def test_states_of_another_width(case):
    np.save(case.states, np.zeros((len(case.hidden), 5120), np.float16))
    assert_mentions(case.refusal(), 5120, 48)


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_bad_value_spoils_no_other_record(case, value):
    records = case.copies(3)
    clean = parse_lines(clef("score", case.write(*records)).stdout)
    case.hidden[7, 3] = value
    np.save(case.folder / "bad.npy", case.hidden)
    records[1]["hidden"] = "bad.npy"
    assert_mentions(refusal("score", case.write(*records)), "line 2", "r1", "bad.npy", "row 7, column 3")
    done = clef("score", case.write(*records), "--keep-going", status=2)
    assert parse_lines(done.stdout) == [clean[0], clean[2]]
    assert "1 of 3 records failed" in done.stderr


def test_lexical_replaces_the_table_unless_one_is_named(case):
    lexical = PlainHead(case.model).lexical(case.record)
    table = shutil.move(case.model / "model-00001-of-00001.safetensors", case.folder / "table.safetensors")
    (case.model / "model.safetensors.index.json").unlink()
    assert "--lm-head" in case.refusal()
    np.savez(case.folder / "both.npz", hidden=case.hidden, lexical=lexical)
    case.record["hidden"] = "both.npz"
    assert_logits(case.score(), case.expected)
    np.save(case.folder / "short.npy", lexical[1:])
    case.record["lexical"] = "short.npy"
    assert_mentions(case.refusal(), "[11, 48]", "[12, 48]")
    assert_logits(case.score("--lm-head", table), case.expected)


def test_paths_from_a_pipe_start_in_the_working_folder(case, tmp_path_factory):
    text, elsewhere = case.write().read_text(), tmp_path_factory.mktemp("elsewhere")
    assert "no model was given" in refusal("score", "-", stdin=text, cwd=case.folder)
    for name, flags, folder in (("-", [], case.folder), ("/dev/stdin", ["--hidden-dir", case.folder], elsewhere)):
        done = clef("score", name, *flags, stdin=text, cwd=folder, env={"CLEF_MODEL": str(case.model)})
        assert_logits(parse_lines(done.stdout), case.expected)


def test_paths_written_on_windows(case):
    (case.folder / "deep").mkdir()
    case.states.rename(case.folder / "deep/states.npy")
    case.record["hidden"] = "deep\\states.npy"
    assert_logits(case.score(), case.expected)


def test_no_records_is_an_error(case):
    assert "no records" in refusal("score", "-", "--model", case.model)


def test_five_thousand_records_with_few_descriptors(case):
    resource = pytest.importorskip("resource")
    np.save(case.states, case.hidden[:3])
    question = {"id": "q", "type": "noul", "span": [0, 1], "option_spans": [[1, 2], [2, 3]]}
    case.record |= {"input_ids": [1, 2, 3], "questions": [question]}
    limit = {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))}
    predictions = parse_lines(clef("score", case.write(*case.copies(5000)), **limit).stdout)
    assert [one["id"] for one in predictions] == [f"r{i}" for i in range(5000)]


def test_a_compact_head_needs_option_ids_and_single_rows(tmp_path):
    record = read_lines(GOLDEN / "compact/records.jsonl")[0]
    record["hidden"] = os.fspath(GOLDEN / "compact" / record["hidden"])
    for change, message in (({"option_ids": None}, "'option_ids'"), ({"question_span": [0, 2]}, "one row")):
        records = write_lines(tmp_path / "r.jsonl", [record | {"questions": [record["questions"][1] | change]}])
        assert message in refusal("score", records, "--model", GOLDEN / "compact")


def test_a_caller_may_reuse_its_array(case):
    def records():
        buffer = np.empty_like(case.hidden)
        for i, record in enumerate(case.copies(3)):
            buffer[:] = case.hidden + i * np.arange(48)
            yield record | {"hidden": buffer}

    separate = [record | {"hidden": record["hidden"].copy()} for record in records()]
    assert np.array_equal(*(logits_of(clef_cli.score(source, case.model)) for source in (records(), separate)))


def test_overlapping_runs_give_blas_its_threads_back(case):
    model = clef_cli.load_model(case.model)
    with threadpool_limits(2):
        before = threadpool_info()
        assert len(list(zip(*(clef_cli.score(case.write(), model) for _ in range(2)), strict=True))) == 1
        assert threadpool_info() == before


def test_a_loaded_model_keeps_its_table_in_another_working_folder(case, monkeypatch):
    monkeypatch.chdir(case.folder)
    model = clef_cli.load_model("model")
    monkeypatch.chdir(SAMPLE)
    assert_logits(clef_cli.score(case.write(), model), case.expected)


def test_a_prediction_says_how_many_tokens_were_read_and_whether_the_state_was_cut(case):
    case.record["questions"][2]["criteria"] = ["calm", "curt", 3, "furious"]
    whole, cut = clef_cli.score(case.write(case.record, case.record | {"id": "cut", "truncated": True}))
    assert whole["usage"] == {"input_tokens": len(case.hidden), "output_tokens": 0}
    assert (whole["truncated"], cut["truncated"]) == (False, True)
    assert whole["answers"]["q2"]["legend"] == {"0": "calm", "1": "curt", "2": "3", "3": "furious"}


@pytest.mark.parametrize("where", ["record", "batch of one", "npz"])
def test_an_attention_mask_takes_right_padding_off(case, where):
    mask, padded = [1] * len(case.hidden) + [0] * 5, np.vstack([case.hidden, -case.hidden[:5]])
    np.savez(case.folder / "padded.npz", hidden=padded, **({"attention_mask": [mask]} if where == "npz" else {}))
    case.record |= {"hidden": "padded.npz", "input_ids": case.record["input_ids"] + [0] * 5}
    case.record |= {"record": {"attention_mask": mask}, "batch of one": {"attention_mask": [mask]}}.get(where, {})
    [prediction] = clef_cli.score(case.write())
    assert_logits([prediction], case.expected)
    assert prediction["usage"]["input_tokens"] == len(case.hidden)


@pytest.mark.parametrize(
    "change",
    [
        lambda mask: [0, *mask[1:]],
        lambda mask: [1, 0, *mask[2:]],
        lambda mask: [0] * len(mask),
        lambda mask: [*mask[1:], 0.5],
        lambda mask: mask[1:],
        lambda mask: "ones",
    ],
)
def test_any_other_attention_mask_is_refused(case, change):
    case.record["attention_mask"] = change([1] * len(case.hidden))
    with pytest.raises(clef_cli.ClefError, match="attention_mask"):
        list(clef_cli.score(case.write()))


def test_python_callers_hear_of_keywords_not_flags(case):
    np.save(case.states, np.vstack([case.hidden, case.hidden]))
    with pytest.raises(clef_cli.ClefError, match="pass padding='right'"):
        list(clef_cli.score(case.write()))


@pytest.mark.parametrize("change", [{"id": "\ud800"}, {"hidden": "\ud800.npy"}])
def test_half_a_surrogate_pair_is_an_error(case, change):
    with pytest.raises(clef_cli.ClefError):
        list(clef_cli.score([case.record | change], case.model, hidden_dir=case.folder))


def test_another_config_has_another_fingerprint(case):
    config = json.loads((case.model / "joint_head_config.json").read_text())
    [own], [other] = case.score(), case.score("--config", write_lines(case.folder / "c.json", [config | {"heads": 8}]))
    assert own["model"] == other["model"]
    assert own["config"] != other["config"]


def test_every_worker_thread_limits_blas_for_itself(case, monkeypatch):
    """MKL's limit holds only for the thread that sets it."""
    limited, scoring = set(), set()
    limit, head = threads.one_blas_thread, clef_cli.load_model(case.model)
    forward = head.head
    monkeypatch.setattr(threads, "one_blas_thread", lambda: (limited.add(threading.get_ident()), limit())[1])
    monkeypatch.setattr(head, "head", lambda *given: (scoring.add(threading.get_ident()), forward(*given))[1])
    list(clef_cli.score(case.write(*case.copies(200)), head, threads=2))
    assert scoring
    assert scoring <= limited
