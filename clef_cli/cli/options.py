"""Arguments and options that several commands share, each declared once."""

from typing import Annotated

from typer import Option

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


Bins = Annotated[int, Option(metavar="N", help="The number of bins for ece.")]
Seed = Annotated[int, Option(metavar="N", help="The seed for all resampling.")]
