"""`clef trace`."""

import sys
from dataclasses import asdict
from functools import partial
from typing import Annotated

from typer import Option

from clef_cli.cli.options import AnyStates, ArrayFlags, ModelOption, ModelParts, Records
from clef_cli.cli.output import Output
from clef_cli.cli.status import GATE_FAILED

EXAMPLE = "clef trace sample_data/records.jsonl -o reference"


def run(
    records: Records,
    *,
    folder: Annotated[
        str | None, Option("-o", "--output", metavar="DIR", help="Write the K-th record's stages to DIR/K.safetensors.")
    ] = None,
    against: Annotated[str | None, Option(metavar="DIR", help="Compare with the stages that a port dumped.")] = None,
    tolerance: Annotated[float, Option(metavar="X", help="The largest relative error that passes.")] = 1e-5,
    model: ModelOption = None,
    parts: ModelParts,
    arrays: ArrayFlags,
    any_states: AnyStates = False,
    output: Output,
) -> None:
    """Name the first stage at which a port of the head goes wrong."""
    from clef_cli.api.tracing import trace
    from clef_cli.reports.document import View
    from clef_cli.reports.trace_report import describe_trace

    flags = asdict(parts) | asdict(arrays)
    result = trace(records, model, output=folder, against=against, tolerance=tolerance, any_states=any_states, **flags)
    output.emit(result, partial(describe_trace, result), View())
    if not result["passed"]:
        sys.exit(GATE_FAILED)
