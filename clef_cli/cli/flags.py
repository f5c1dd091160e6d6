"""The arguments and flags that several commands share, each declared once."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from clef_cli.choices import Dtype, HalfFloat, Join, Missing, Padding
from clef_cli.errors import ClefError, count

if TYPE_CHECKING:
    from clef_cli.jobs.job import JobKeywords, Totals

Records = Annotated[str, Argument(metavar="RECORDS", help="Records, or - for standard input.")]

MODEL_HELP = "A folder, a head or GGUF file, or a Hugging Face id. Default: $CLEF_MODEL"
ModelOption = Annotated[
    str | None, Option("--model", metavar="MODEL", help=f"{MODEL_HELP}, else the model beside the input.")
]
Config = Annotated[str | None, Option("--config", metavar="FILE", help="The head's config, if it has none beside it.")]
LmHeadOption = Annotated[
    str | None,
    Option("--lm-head", metavar="PATH", help="The lm_head: a model, or a .safetensors, GGUF or .npy file."),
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

Predictions = Annotated[
    str, Argument(metavar="PREDS", help="Predictions: JSON Lines, JSON, CSV, TSV, a folder, or - for standard input.")
]
LabelsArgument = Annotated[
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
class ModelParts:
    """What a model's own folder may lack. The names are the API's keywords."""

    config: Config = None
    lm_head: LmHeadOption = None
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


@dataclass(frozen=True)
class BackboneFlags:
    """The names are the API's keywords."""

    backbone: Annotated[
        str | None, Option(metavar="MODEL", help="A folder or a Hugging Face id to run in place of the model's own.")
    ] = None
    device: Annotated[
        str | None, Option(metavar="NAME", help="Such as cpu or cuda:1. Default: as many GPUs as it needs, if any.")
    ] = None
    dtype: Annotated[
        Dtype | None,
        Option(
            help="What the backbone computes in. Default: its checkpoint's, or float32 on a CPU that is slow in it."
        ),
    ] = None
    max_length: Annotated[
        int | None,
        Option(metavar="N", help="Cut states so that a prompt has at most N tokens. Default: the model's own limit."),
    ] = None
    batch_tokens: Annotated[
        int | None,
        Option(metavar="N", help="Batch prompts of like length, up to N tokens. Default: 8192 on a GPU, else 0 (off)."),
    ] = None


@dataclass(frozen=True)
class LongRun:
    resume: Annotated[bool, Option("--resume", help="Continue an interrupted run.")] = False
    keep_going: Annotated[
        bool, Option("--keep-going", help="Report each bad record, do the rest, and exit 2 at the end.")
    ] = False
    shard: Annotated[str | None, Option(metavar="K/N", help="Do every N-th record, starting with the K-th.")] = None

    @contextmanager
    def keywords(self, verb: str, source: str, *, results_on_stdout: bool = False) -> Iterator["JobKeywords"]:
        """These flags as an API function's keywords, with a listener that prints while the block runs."""
        from clef_cli.cli.progress import listener

        with listener(verb, source, self.shard, results_on_stdout=results_on_stdout) as printing:
            yield {"resume": self.resume, "keep_going": self.keep_going, "shard": self.shard, "listener": printing}


def exit_if_any_failed(totals: "Totals") -> None:
    if failed := totals["failed"]:
        raise ClefError(f"{failed:,} of {count(totals['done'] + failed, 'record')} failed.")
