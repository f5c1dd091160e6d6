"""What lies behind the numbers: reliability, accuracy against coverage, confusions and confident mistakes."""

from typing import TypedDict

import numpy as np

from clef_cli.evaluation.answer_stats import Terms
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


def details(terms: Terms) -> Details:
    answers = terms.answers
    label = answers.layout.argmax(np.where(terms.best, answers.probabilities, -1))  # of tied ones, the likeliest
    return Details(
        reliability=_reliability(terms),
        accuracy_by_coverage=_curve(terms),
        confusion=_confusion(terms, label),
        mistakes=_mistakes(terms, label),
    )


def _reliability(terms: Terms) -> list[Bin]:
    rows, cells = confidence_bins(terms, terms.groupings["overall"])
    sums = np.stack([cells.sum(values[rows]) for values in (terms.predicted, terms.answers.confidence, terms.top_hit)])
    return [
        Bin(low=i / terms.bins, high=(i + 1) / terms.bins, n=int(n), confidence=confidence / n, accuracy=hits / n)
        for i, (n, confidence, hits) in zip(cells.key.tolist(), sums.T.tolist(), strict=True)
    ]


def _curve(terms: Terms) -> list[CurvePoint]:
    """The accuracy of the most confident answers, abstained or not, for a growing share of them."""
    stated = np.where(terms.answers.failed, 0, terms.answers.confidence)
    order = np.argsort(-stated)
    confidence, hits = stated[order], np.cumsum(terms.hit[order])
    wanted = np.linspace(0, len(order), _CURVE_POINTS + 1)[1:].astype(np.int64).clip(1) - 1
    sizes = np.unique(np.searchsorted(-confidence, -confidence[wanted], "right"))  # a threshold takes all of a tie
    return [
        CurvePoint(threshold=float(confidence[n - 1]), coverage=n / len(order), accuracy=float(hits[n - 1]) / n)
        for n in sizes.tolist()
    ]


def _confusion(terms: Terms, label: Ints) -> dict[str, Confusion]:
    answers, layout = terms.answers, terms.answers.layout
    predicted = np.flatnonzero(terms.chosen & layout.spread(terms.predicted))
    rows, most = layout.questions_of(predicted), int(layout.counts.max())
    keys = (answers.question[rows] * most + label[rows]) * most + layout.positions[predicted]
    cells, member = np.unique(keys, return_inverse=True)
    counts = np.bincount(member, 1 / layout.sum(terms.chosen)[rows])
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


def _mistakes(terms: Terms, label: Ints) -> list[Mistake]:
    answers = terms.answers
    wrong = np.flatnonzero(terms.predicted & ~terms.right)
    predicted = answers.layout.argmax(terms.chosen & ~terms.best)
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
