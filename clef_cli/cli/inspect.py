"""`clef inspect`."""

from typing import Annotated

from typer import Argument, Option

from clef_cli.cli.options import MODEL_HELP, Config, LmHead
from clef_cli.cli.output import Output
from clef_cli.errors import ClefError

EXAMPLE = "clef inspect sample_data/model"


def run(
    model: Annotated[str | None, Argument(metavar="[MODEL]", help=f"{MODEL_HELP}.")] = None,
    *,
    against: Annotated[str | None, Option(metavar="OTHER", help="Show how it differs from another model.")] = None,
    config: Config = None,
    lm_head: LmHead = None,
    backbone: Annotated[
        str | None, Option(metavar="MODEL", help="A fine-tune's base model, in place of the one that it names.")
    ] = None,
    output: Output,
) -> None:
    """List and check a head's config and tensors."""
    from clef_cli.api.inspecting import inspect
    from clef_cli.reports.document import View
    from clef_cli.reports.inspect_report import describe_inspection

    result = inspect(model, config=config, lm_head=lm_head, backbone=backbone, against=against)
    output.emit(result, lambda _: describe_inspection(result), View())
    if result["problems"]:
        raise ClefError(" ".join(result["problems"]), result["head"])
