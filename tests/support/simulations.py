"""Simulated models whose true probabilities are known, to see how often a calibration's guarantees are false.

A model is a function from a generator and a count to logits and the true chance of each label, both [N, K]. A trial
draws labelled records from it and runs all of the fit: the choice of method, the scalings, and the thresholds or cuts.
The result is judged on a large fresh sample by the true chances, so that no label's luck enters the verdict.
"""

from typing import NamedTuple

import numpy as np

from clef_cli.calibration.calibration_set import CalibrationSet
from clef_cli.calibration.fit import Targets, fit_calibration
from clef_cli.schema.answers import Answers, Catalog, Column
from clef_cli.schema.questions import Question


def softmax(logits):
    weights = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)


def draw_labels(rng, truth):
    return (truth.cumsum(axis=1) > rng.random((len(truth), 1))).argmax(axis=1)


def distorted(options, temperature=1.0, biases=0.0, spread=2.0):
    """A model that is calibrated once its logits are divided by `temperature` and `biases` are added."""

    def model(rng, count):
        logits = rng.normal(0, spread, (count, options))
        return (logits - biases) * temperature, softmax(logits)

    return model


def flat(options, accuracy, biases=0.0):
    """With `biases` added its top option is right at one rate, however confident: the worst case for a threshold."""

    def model(rng, count):
        logits = rng.normal(0, 2, (count, options))
        top = logits == logits.max(axis=1, keepdims=True)
        return logits - biases, np.where(top, accuracy, (1 - accuracy) / (options - 1))

    return model


def rare(rate, separation, temperature=1.0):
    """A noul that is seldom true, and calibrated once its logits are divided by `temperature`."""

    def model(rng, count):
        signal = rng.normal(separation * (rng.random(count) < rate), 1)
        log_odds = np.log(rate / (1 - rate)) + separation * (signal - separation / 2)
        logits = np.stack([log_odds, np.zeros(count)], axis=1)
        return logits * temperature, softmax(logits)

    return model


def plateau(precision):
    """A noul that is true at one rate wherever it leans true, and seldom elsewhere: the worst case for a precision."""

    def model(rng, count):
        log_odds = rng.normal(0, 3, count)
        true = np.where(log_odds > 0, precision, 0.05)
        return np.stack([log_odds, np.zeros(count)], axis=1), np.stack([true, 1 - true], axis=1)

    return model


def logged(records, *, seed=0, decimals=None, **models):
    """Predictions and labels for a question from each model: logits, or with `decimals` rounded probabilities."""
    rng = np.random.default_rng(seed)
    predictions = [{"id": f"r{i}", "answers": {}} for i in range(records)]
    labels = [{"id": f"r{i}", "state": f"ticket {i}", "expected": {}} for i in range(records)]
    for name, model in models.items():
        logits, truth = model(rng, records)
        question_type, options = _type_and_options(truth.shape[1])
        key, values = ("logits", logits) if decimals is None else ("probabilities", softmax(logits).round(decimals))
        for prediction, row, given, label in zip(
            predictions, labels, values.tolist(), draw_labels(rng, truth), strict=True
        ):
            prediction["answers"][name] = {"type": question_type, key: dict(zip(options, given, strict=True))}
            row["expected"][name] = options[label]
    return predictions, labels


def _type_and_options(count):
    return ("noul", ("true", "false")) if count == 2 else ("choice", tuple("abcdefghijkl"[:count]))


class Scenario(NamedTuple):
    model: object
    records: int
    measure: str
    target: float
    decimals: int | None = None  # the log holds only probabilities, rounded to these
    copies: int = 1  # of each record, under other ids
    repeats: int = 1  # of each record, under its id and with a little noise


class Outcome(NamedTuple):
    false: float  # the share of trials that gave a guarantee that is false
    given: float  # the share that gave one at all
    with_biases: float
    accepted: float  # the median share of new answers that a guarantee accepts, or decides true


def simulate(scenario, trials, *, at_once=1, seed=0, population=20_000):
    """With `at_once`, that many trials are fitted together as different questions, which is much faster."""
    rng = np.random.default_rng(seed)
    logits, truth = scenario.model(rng, population)
    verdicts, biased = [], 0
    for _ in range(trials // at_once):
        data = draw_evidence(scenario, rng, at_once)
        by_question = dict.fromkeys(data.names, scenario.target)
        given = {"accuracy": None, "recall": {}, "precision": {}}
        given[scenario.measure] = scenario.target if scenario.measure == "accuracy" else by_question
        calibration = fit_calibration(data, Targets(**given)).calibration
        for question in data.answers.catalog.questions:
            scaling = calibration.scaling(question)
            biased += bool(scaling and scaling.biases)
            limit = (calibration.thresholds or calibration.cuts).get(question.id)
            if limit is not None:
                verdicts.append(_judge(scenario, _scaled(scenario, scaling, logits), truth, limit))
    false, accepted = np.array(verdicts).reshape(-1, 2).T
    return Outcome(false.sum() / trials, len(false) / trials, biased / trials, np.median(accepted) if verdicts else 0)


def draw_evidence(scenario, rng, trials):
    logits, truth = scenario.model(rng, trials * scenario.records)
    options, times = truth.shape[1], scenario.copies * scenario.repeats
    targets = np.eye(options)[draw_labels(rng, truth)].repeat(times, axis=0)
    logits = logits.repeat(times, axis=0)
    if scenario.repeats > 1:
        logits += rng.normal(0, 0.05, logits.shape)
    record = np.arange(len(logits)) // scenario.repeats
    none = np.zeros(len(record), bool)
    answers = Answers(
        name="simulated",
        origins=[],
        record_ids=list(map(str, range(record[-1] + 1))),
        catalog=Catalog([Question(f"q{i:04}", *_type_and_options(options)) for i in range(trials)]),
        record=record,
        question=np.arange(trials).repeat(scenario.records * times),
        probabilities=_given(scenario, logits).ravel(),
        logits=logits.ravel() if scenario.decimals is None else np.full(logits.size, np.nan),
        top_only=none,
        failed=none,
        truncated=none,
        hashes={"state_hash": Column(list(map(str, range(record[-1] + 1))), record // scenario.copies)},
    )
    return CalibrationSet.of(answers, targets.ravel(), seed=0)


def _given(scenario, logits):
    return softmax(logits) if scenario.decimals is None else softmax(logits).round(scenario.decimals)


def _scaled(scenario, scaling, logits):
    if scaling is None:
        return _given(scenario, logits)
    z = logits if scenario.decimals is None else np.log(np.maximum(_given(scenario, logits), scaling.floor))
    return softmax(z / scaling.temperature + np.array(list((scaling.biases or {"": 0}).values())))


def _judge(scenario, probabilities, truth, limit):
    """Whether a guarantee is false, and the share of answers that it takes."""
    if scenario.measure == "accuracy":
        top = probabilities == probabilities.max(axis=1, keepdims=True)
        taken, right = probabilities.max(axis=1) >= limit, (truth * top).sum(axis=1) / top.sum(axis=1)
    else:
        taken, right = probabilities[:, 0] >= limit, truth[:, 0]
    whole = right.sum() if scenario.measure == "recall" else taken.sum()
    return right[taken].sum() < scenario.target * whole, taken.mean()
