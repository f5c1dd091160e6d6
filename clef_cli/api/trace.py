"""`trace`."""

from pathlib import Path

from clef_cli.api.input_files import check_files
from clef_cli.api.load_model import Model, model_for
from clef_cli.api.score import record_reader
from clef_cli.choices import HalfFloat, Padding
from clef_cli.errors import ClefError, option, show
from clef_cli.files.sources import PathLike, Source, check_path
from clef_cli.schema.fields import is_number
from clef_cli.tracing.tracer import Trace, Tracer


def trace(
    records: Source,
    model: Model | PathLike | None = None,
    *,
    output: PathLike | None = None,
    against: PathLike | None = None,
    tolerance: float = 1e-5,
    config: PathLike | None = None,
    lm_head: PathLike | None = None,
    backbone: PathLike | None = None,
    hidden_dir: PathLike | None = None,
    hidden_dtype: HalfFloat | None = None,
    padding: Padding | None = None,
    any_states: bool = False,
) -> Trace:
    """Write each record's stages to the folder `output`, or compare a port's dumps in the folder `against` with them.

    A divergence raises nothing; it is named in `result["first_divergent"]`.
    """
    check_files(locals())
    if (output is None) == (against is None):
        raise ClefError(f"pass either {option('output')} to write the stages, or {option('against')} to compare them.")
    if not (is_number(tolerance) and 0 <= tolerance < 1):
        raise ClefError(f"{option('tolerance')} is a relative error, from 0 to below 1; found {show(tolerance)}.")
    if "" in (output, against):  # as an unset shell variable gives; `Path` would make it the working folder
        raise ClefError(f"{option('output' if against is None else 'against')} must name a folder, found ''.")
    folder = Path(check_path(output if against is None else against, "a folder"))
    loaded = model_for(records, model, config=config, lm_head=lm_head, backbone=backbone)
    reader = record_reader(records, loaded, hidden_dir=hidden_dir, hidden_dtype=hidden_dtype, padding=padding)
    tracer = Tracer(records, reader, any_states, float(tolerance))
    return tracer.write(folder) if against is None else tracer.compare(folder)
