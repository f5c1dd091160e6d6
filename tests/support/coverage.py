"""How often the 95% intervals hold the truth, by simulation. Each trial is a question id of one large run."""

from functools import cache

import numpy as np

from clef_cli.evaluation.comparison import Pair
from clef_cli.evaluation.grader import Grader, Settings
from clef_cli.logs.settings import ReadSettings
from clef_cli.schema.answers import Answers, Catalog, Categories, Labels
from clef_cli.schema.questions import NOUL_OPTIONS, Question

OWN = ("accuracy", "distance", "log_loss", "brier", "auc")
CHANGES = ("accuracy", "log_loss", "auc")
OF_TRUE = ("precision", "recall", "f1")


def simulate(trials, records, size, correlation, accuracy, seed):
    """Two runs' grades. A record has `size` nouls, whose mistakes go together by `correlation`."""
    rng, shape = np.random.default_rng(seed), (trials, records, size)

    def happens(chance):
        if correlation in (0, 1):
            return np.broadcast_to(rng.random((trials, records, 1 if correlation else size)) < chance, shape).ravel()
        spread = 1 / correlation - 1
        return (rng.random(shape) < rng.beta(chance * spread, (1 - chance) * spread, (trials, records, 1))).ravel()

    true, right = rng.random(shape).ravel() < 0.3, happens(accuracy)
    right_later = np.where(right, ~happens((1 - accuracy) / 2), happens(0.2))
    confidence = rng.uniform(0.6, 0.999, len(true))
    catalog = Catalog([Question(f"{trial:05}", "noul", NOUL_OPTIONS) for trial in range(trials)])
    record, question = np.arange(len(true)) // size, np.arange(len(true)) // (size * records)

    def run(right):
        p = np.where(true == right, confidence, 1 - confidence)
        both = np.stack([p, 1 - p], 1).ravel()
        none = np.zeros(len(record), bool)
        return Answers(
            "", [], [""] * (trials * records), catalog, record, question, both, both * np.nan, none, none, none
        )

    targets = np.stack([true, ~true], 1).ravel().astype(float)
    labels = Labels(np.arange(len(true)), targets, Categories([], np.full(trials * records, -1)), {})
    grader = Grader(run(right), labels, Settings(ReadSettings(), 15, 0))
    return Pair(grader.measure(grader.labelled), grader.measure(run(right_later)))


def measurements(pair):
    """By name: the measurements, the metric, and the groups that are the trials."""
    own, changes, options = pair.base.by("question_id"), pair.changes("question_id"), pair.base.by("option")
    return (
        {name: (own, name, slice(None)) for name in OWN}
        | {f"change of {name}": (changes, name, slice(None)) for name in CHANGES}
        | {name: (options, name, slice(0, None, 2)) for name in OF_TRUE}
    )


@cache
def truth(accuracy, records):
    large = measurements(simulate(1, records, 1, 0, accuracy, seed=0))
    return {name: measured.values(metric)[0] for name, (measured, metric, _) in large.items()}


def coverage(pair, true_values, names=None):
    """The share of the trials with an interval in which it holds the truth."""
    shares = {}
    for name, (measured, metric, trials) in measurements(pair).items():
        if names is None or name in names:
            low, high = measured.sample(metric).interval(measured.groups)[trials].T
            shares[name] = ((low <= true_values[name]) & (true_values[name] <= high)).sum() / np.isfinite(low).sum()
    return shares
