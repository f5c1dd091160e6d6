"""What lies behind the numbers: reliability, accuracy against coverage, confusions and confident mistakes."""

from typing import TypedDict

import numpy as np

from clef_cli.evaluation.answer_stats import PerAnswerStats
from clef_cli.evaluation.metrics import confidence_bins
from clef_cli.ragged import Ints

_MISTAKES = 20
_CURVE_POINTS = 100


class Bin(TypedDict):
    low: float
    high: float
    n: int
    confidence: float
    accuracy: float


class CurvePoint(TypedDict):
    threshold: float
    coverage: float
    accuracy: float


class Confusion(TypedDict):
    options: list[str]
    counts: dict[str, dict[str, float]]  # by label, then by prediction; tied predictions share a count


class Mistake(TypedDict):
    id: str
    question: str
    predicted: str
    label: str
    confidence: float


class Details(TypedDict):
    reliability: list[Bin]
    accuracy_by_coverage: list[CurvePoint]
    confusion: dict[str, Confusion]  # by question id
    mistakes: list[Mistake]


def details(stats: PerAnswerStats) -> Details:
    answers = stats.answers
    label = answers.layout.argmax(np.where(stats.best, answers.probabilities, -1))  # of tied ones, the likeliest
    return Details(
        reliability=_reliability(stats),
        accuracy_by_coverage=_curve(stats),
        confusion=_confusion(stats, label),
        mistakes=_mistakes(stats, label),
    )


def _reliability(stats: PerAnswerStats) -> list[Bin]:
    """The mean confidence and the accuracy in each bin of confidence."""
    rows, cells = confidence_bins(stats, stats.groupings["overall"])
    sums = np.stack([cells.sum(values[rows]) for values in (stats.predicted, stats.answers.confidence, stats.top_hit)])
    return [
        Bin(low=i / stats.bins, high=(i + 1) / stats.bins, n=int(n), confidence=confidence / n, accuracy=hits / n)
        for i, (n, confidence, hits) in zip(cells.key.tolist(), sums.T.tolist(), strict=True)
    ]


def _curve(stats: PerAnswerStats) -> list[CurvePoint]:
    """The accuracy of the most confident answers, abstained or not, for a growing share of them."""
    stated = np.where(stats.answers.failed, 0, stats.answers.confidence)
    order = np.argsort(-stated)
    confidence, hits = stated[order], np.cumsum(stats.hit[order])
    wanted = np.linspace(0, len(order), _CURVE_POINTS + 1)[1:].astype(np.int64).clip(1) - 1
    sizes = np.unique(np.searchsorted(-confidence, -confidence[wanted], "right"))  # a threshold takes all of a tie
    return [
        CurvePoint(threshold=float(confidence[n - 1]), coverage=n / len(order), accuracy=float(hits[n - 1]) / n)
        for n in sizes.tolist()
    ]


def _confusion(stats: PerAnswerStats, label: Ints) -> dict[str, Confusion]:
    """A confusion matrix for each question id. `label` [N] is the index of the right option."""
    answers, layout = stats.answers, stats.answers.layout
    predicted = np.flatnonzero(stats.chosen & layout.spread(stats.predicted))
    rows, most = layout.questions_of(predicted), int(layout.counts.max())
    keys = (answers.question[rows] * most + label[rows]) * most + layout.positions[predicted]
    cells, member = np.unique(keys, return_inverse=True)
    counts = np.bincount(member, 1 / layout.sum(stats.chosen)[rows])
    options: dict[str, dict[str, None]] = {}
    tables: dict[str, dict[str, dict[str, float]]] = {}
    for number in np.unique(answers.question[rows]).tolist():
        question = answers.catalog.questions[number]
        options.setdefault(question.id, {}).update(dict.fromkeys(question.options))
    for cell, n in zip(cells.tolist(), counts.tolist(), strict=True):
        question = answers.catalog.questions[cell // most // most]
        row = tables.setdefault(question.id, {}).setdefault(question.options[cell // most % most], {})
        total = row.get(question.options[cell % most], 0) + n
        row[question.options[cell % most]] = int(total) if total.is_integer() else total
    return {name: Confusion(options=list(options[name]), counts=table) for name, table in tables.items()}


def _mistakes(stats: PerAnswerStats, label: Ints) -> list[Mistake]:
    """The wrong answers that had the highest confidence."""
    answers = stats.answers
    wrong = np.flatnonzero(stats.predicted & ~stats.right)
    predicted = answers.layout.argmax(stats.chosen & ~stats.best)
    confidence = answers.probabilities[answers.layout.starts + predicted]
    mistakes = []
    for row in wrong[np.argsort(-confidence[wrong], kind="stable")[:_MISTAKES]]:
        record, question = answers.identify(row)
        mistakes.append(
            Mistake(
                id=record,
                question=question.id,
                predicted=question.options[predicted[row]],
                label=question.options[label[row]],
                confidence=float(confidence[row]),
            )
        )
    return mistakes
