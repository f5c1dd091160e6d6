"""Arguments and options that several commands share, each declared once."""

from dataclasses import dataclass
from typing import Annotated

from typer import Argument, Option

from clef_cli.choices import Join, Missing

Predictions = Annotated[str, Argument(metavar="PREDS", help="Predictions, or - for standard input.")]
Labels = Annotated[str, Argument(metavar="LABELS", help="Labels; records or requests that carry them will do.")]

MODEL_HELP = "A folder, a head file or a Hugging Face id. Default: $CLEF_MODEL"
ModelOption = Annotated[
    str | None, Option("--model", metavar="MODEL", help=f"{MODEL_HELP}, else the model beside the input.")
]
Config = Annotated[str | None, Option("--config", metavar="FILE", help="The head's config, if it has none beside it.")]
LmHead = Annotated[
    str | None,
    Option("--lm-head", metavar="PATH", help="The lm_head table: a model, a .safetensors file or an .npy file."),
]
CalibrationFile = Annotated[
    str | None, Option("--calibration", metavar="FILE", help="Apply a file from `clef calibrate`.")
]

GATE = "[SCOPE:]METRIC=VALUE"
Minimum = Annotated[
    list[str] | None,
    Option(
        "--min",
        metavar=GATE,
        help="Fail if a metric is lower. Scopes: type/noul, category/NAME, question/ID, question/*. Repeatable.",
    ),
]
Maximum = Annotated[list[str] | None, Option("--max", metavar=GATE, help="Fail if a metric is higher. Repeatable.")]


@dataclass(frozen=True)
class Reading:
    """How labels are read and metrics computed. The names are the API's keywords."""

    questions: Annotated[str | None, Option(metavar="CATALOG", help="A JSON file of question definitions, by id.")] = (
        None
    )
    join: Annotated[Join, Option(help="Match records by id, or by their order in the files.")] = "id"
    missing: Annotated[Missing, Option(help="What to do about a missing prediction.")] = "error"
    bins: Annotated[int, Option(metavar="N", help="The number of bins for ece.")] = 15
    seed: Annotated[int, Option(metavar="N", help="The seed for all resampling.")] = 0
