"""Arguments and options that several commands share, each declared once."""

from dataclasses import dataclass
from typing import Annotated

from typer import Argument, Option

from clef_cli.choices import HalfFloat, Padding

Records = Annotated[str, Argument(metavar="RECORDS", help="Records, or - for standard input.")]

MODEL_HELP = "A folder, a head or GGUF file, or a Hugging Face id. Default: $CLEF_MODEL"
ModelOption = Annotated[
    str | None, Option("--model", metavar="MODEL", help=f"{MODEL_HELP}, else the model beside the input.")
]
Config = Annotated[str | None, Option("--config", metavar="FILE", help="The head's config, if it has none beside it.")]
LmHead = Annotated[
    str | None,
    Option("--lm-head", metavar="PATH", help="The lm_head table: a model, or a .safetensors, GGUF or .npy file."),
]
CalibrationFile = Annotated[
    str | None, Option("--calibration", metavar="FILE", help="Apply a file from `clef calibrate`.")
]

PredictionsFile = Annotated[
    str | None, Option("-o", "--output", metavar="FILE", help="Write here, once complete, not to standard output.")
]
AnyStates = Annotated[bool, Option("--any-states", help="Accept states that were extracted for another model.")]

GATE = "[SCOPE:]METRIC=VALUE"
Minimum = Annotated[
    list[str] | None,
    Option(
        "--min",
        metavar=GATE,
        help="Fail if a metric is lower. Repeatable. Scopes: type/noul, category/NAME, question/ID, option/ID/OPTION, "
        "field/NAME/VALUE, with * for each one.",
    ),
]
Maximum = Annotated[list[str] | None, Option("--max", metavar=GATE, help="Fail if a metric is higher. Repeatable.")]


Bins = Annotated[int, Option(metavar="N", help="The number of bins for ece.")]
Seed = Annotated[int, Option(metavar="N", help="The seed for simulations and cross-validation.")]


@dataclass(frozen=True)
class ModelParts:
    """What a model's own folder may lack. The names are the API's keywords."""

    config: Config = None
    lm_head: LmHead = None
    backbone: Annotated[
        str | None, Option(metavar="MODEL", help="A fine-tune's base model, in place of the one that it names.")
    ] = None


@dataclass(frozen=True)
class ArrayFlags:
    """How a record's arrays are read. The names are the API's keywords."""

    hidden_dir: Annotated[
        str | None, Option(metavar="DIR", help="Where the records' paths start. Default: the records' folder.")
    ] = None
    hidden_dtype: Annotated[
        HalfFloat | None, Option(help="The float type of states that were saved as 16-bit integers.")
    ] = None
    padding: Annotated[Padding | None, Option(help="Ignore hidden rows beyond the last input id.")] = None
