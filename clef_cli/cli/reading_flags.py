"""The arguments and flags that say how predictions, labels and requests are read."""

from dataclasses import dataclass
from typing import Annotated

from typer import Argument, Option

from clef_cli.choices import Join, Missing

Predictions = Annotated[
    str, Argument(metavar="PREDS", help="Predictions: JSON Lines, JSON, CSV, TSV, a folder, or - for standard input.")
]
Labels = Annotated[
    str | None,
    Argument(metavar="LABELS", help="Labels, or records or requests that carry them. Default: those in PREDS."),
]
Questions = Annotated[str | None, Option(metavar="CATALOG", help="A JSON file of question definitions, by id.")]

_FIELD = "The field that plays a role, by dotted path; {question} matches a family of columns. Repeatable. Roles: "
_REQUEST_ROLES = "id, state, label, category, rows."
_ROLES = (
    "id, repeat, question, type, answers, answer, probabilities, logits, options, choice, confidence, decision, "
    "error, label, category, state, rows."
)


@dataclass(frozen=True)
class ReadingFlags:
    """For predictions and labels. The names are the API's keywords."""

    field: Annotated[list[str] | None, Option(metavar="ROLE=NAME", help=_FIELD + _ROLES)] = None
    where: Annotated[
        list[str] | None, Option(metavar="NAME=VALUE", help="Keep only predictions with this value. Repeatable.")
    ] = None
    questions: Questions = None
    join: Annotated[Join, Option(help="Match records by id, or by their order in the files.")] = "id"
    missing: Annotated[
        Missing, Option(help="Stop at a missing or failed prediction, skip it, or count it as wrong.")
    ] = "error"


@dataclass(frozen=True)
class RequestReading:
    """For requests. The names are the API's keywords."""

    questions: Annotated[
        str | None, Option(metavar="CATALOG", help="A JSON file of the questions to ask where a row has none.")
    ] = None
    field: Annotated[list[str] | None, Option(metavar="ROLE=NAME", help=_FIELD + _REQUEST_ROLES)] = None
