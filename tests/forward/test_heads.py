import math

import numpy as np
import pytest

import clef_cli
from clef_cli.forward.attention import moving_is_cheaper
from clef_cli.forward.layers import gelu
from tests.support.cases import HARD_STATES, random_case
from tests.support.plain_head import PlainHead, softmax
from tests.support.running import GOLDEN, assert_logits, clef, logits_of, parse_lines, read_lines


def plain_logits(records):
    head = PlainHead(records.parent / "model")
    return [head(record, np.load(records.parent / record["hidden"])) for record in read_lines(records)]


def test_the_joint_head_and_the_plain_oracle_both_match_the_release():
    expected = [row["logits"] for row in read_lines(GOLDEN / "head/release_float64.jsonl")]
    assert_logits(parse_lines(clef("score", GOLDEN / "head/records.jsonl").stdout), expected)
    for plain, release in zip(plain_logits(GOLDEN / "head/records.jsonl"), expected, strict=True):
        for question in release:
            np.testing.assert_allclose(plain[question], release[question], rtol=0, atol=1e-9)


def test_the_compact_head_matches_sysone_and_uses_its_temperatures():
    predictions = parse_lines(clef("score", GOLDEN / "compact/records.jsonl").stdout)
    assert_logits(predictions, read_lines(GOLDEN / "compact/sysone_float64.jsonl"))
    for answer in (answer for one in predictions for answer in one["answers"].values()):
        logits = np.array(list(answer["logits"].values()))
        by_type = {"choice": 2.5 if 6 <= len(logits) <= 10 else 1.5, "score": 0.8, "noul": 1}
        assert list(answer["probabilities"].values()) == pytest.approx(softmax(logits / by_type[answer["type"]]))


@pytest.mark.parametrize("seed", range(6))
def test_random_configs_and_schemas(tmp_path, seed):
    records = random_case(tmp_path, seed)
    assert_logits(clef_cli.score(records), plain_logits(records))


@pytest.mark.parametrize("name", HARD_STATES)
def test_hard_states(case, name):
    hidden = HARD_STATES[name](case.hidden).astype(np.float32)
    np.save(case.states, hidden)
    assert_logits(case.score(), [PlainHead(case.model)(case.record, hidden)])


def test_an_all_zero_lexical_vector(case):
    head = PlainHead(case.model)
    lexical = head.lexical(case.record).astype(np.float32)
    lexical[1] = 0
    np.save(case.folder / "lexical.npy", lexical)
    case.record["lexical"] = "lexical.npy"
    assert_logits(case.score(), [head(case.record, case.hidden, lexical)])


def test_threads_change_no_bit_and_batching_next_to_nothing(case):
    records = [record | {"hidden": case.hidden * (1 + i / 50)} for i, record in enumerate(case.copies(120))]
    model = clef_cli.load_model(case.model)
    together = logits_of(clef_cli.score(records, model, threads=1))
    assert np.array_equal(together, logits_of(clef_cli.score(records, model, threads=5)))
    alone = logits_of(prediction for record in records[:20] for prediction in clef_cli.score([record], model))
    np.testing.assert_allclose(alone, together[: len(alone)], rtol=0, atol=2e-5)


def test_gelu_is_the_erf_form_to_float32_precision():
    x = np.concatenate([np.linspace(-12, 12, 48_001), [-1e30, -1e4, -50, 50, 1e4, 1e30]]).astype(np.float32)
    exact = np.array([value * math.erfc(-value / math.sqrt(2)) / 2 for value in x.tolist()])
    np.testing.assert_allclose(gelu(x[None].copy())[0], exact, rtol=2.5e-7, atol=1e-7)


def test_a_release_moves_its_queries_up_to_about_68():
    moved = moving_is_cheaper(np.array([12, 60, 70, 255]), np.full(4, 2000), width=1024, heads=16)
    assert moved.tolist() == [True, True, False, False]
