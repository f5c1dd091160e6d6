"""The arguments and flags that say how predictions and labels are read."""

from dataclasses import dataclass
from typing import Annotated

from typer import Argument, Option

from clef_cli.choices import Join, Missing

Predictions = Annotated[str, Argument(metavar="PREDS", help="Predictions, or - for standard input.")]
Labels = Annotated[str, Argument(metavar="LABELS", help="Labels; records or requests that carry them will do.")]


@dataclass(frozen=True)
class Reading:
    """The names are the API's keywords."""

    questions: Annotated[str | None, Option(metavar="CATALOG", help="A JSON file of question definitions, by id.")] = (
        None
    )
    join: Annotated[Join, Option(help="Match records by id, or by their order in the files.")] = "id"
    missing: Annotated[Missing, Option(help="What to do about a missing prediction.")] = "error"
