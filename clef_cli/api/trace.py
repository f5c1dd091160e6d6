"""`trace`."""

from pathlib import Path

from clef_cli.api.input_files import check_files
from clef_cli.api.load_model import Model, find_model, load_model
from clef_cli.api.score import record_reader
from clef_cli.choices import HalfFloat, Padding
from clef_cli.errors import ClefError, at, count, option, os_errors, printable, show
from clef_cli.files.rows import read_rows
from clef_cli.files.sources import PathLike, Source, check_path, source_name
from clef_cli.files.tensors import all_finite
from clef_cli.schema.fields import is_number, record_place
from clef_cli.scoring.core import OVERFLOW
from clef_cli.scoring.records import Record, identify, record_fields
from clef_cli.tracing.divergence import Divergence, Trace
from clef_cli.tracing.dumps import LAYOUT, earlier_references, find_dumps, open_dump, write_stages
from clef_cli.tracing.stages import record_stages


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
    existing = earlier_references(folder) if against is None else _dumps_to_compare(folder)
    if not isinstance(model, Model):
        model = load_model(find_model(model, records), config=config, lm_head=lm_head, backbone=backbone)
    elif any(part is not None for part in (config, lm_head, backbone)):
        raise ClefError("the model is loaded already, so config=, lm_head= and backbone= belong to `load_model`.")
    reader = record_reader(records, model, hidden_dir=hidden_dir, hidden_dtype=hidden_dtype, padding=padding)
    divergence, number = Divergence(model, float(tolerance)), 0
    for number, row in enumerate(read_rows(records, "records"), 1):
        if against is not None and number not in existing:
            continue
        with at(*row.place):
            fields = record_fields(row)
            identifier = identify(fields)
        with at(*record_place(row, identifier)):
            record = reader(identifier, fields)
            if not any_states:
                model.check_states(record.provenance)
            if against is None:
                _write_reference(folder, number, model, record)
            else:
                with at(f"against {existing[number]}"):
                    divergence.add(number, record, open_dump(existing[number]))
    if not number:
        raise ClefError("there are no records.", source_name(records, "records"))
    left_over = [path for k, path in existing.items() if k > number]
    if against is None:
        with os_errors("write", folder):
            for path in left_over:  # of an earlier, longer trace
                path.unlink()
    elif left_over:
        raise ClefError(f"{left_over[0]} belongs to no record: there are only {count(number, 'record')}.")
    elif not divergence.results:
        raise ClefError(f"there is nothing to compare: the dumps in {folder} hold no stages.")
    stages = divergence.results
    first = next((stage["name"] for stage in stages if not stage["passed"]), None)
    return Trace(
        model=model.fingerprint,
        n_records=number if against is None else len(existing),
        output=printable(str(folder)) if against is None else None,
        against=None if against is None else printable(str(folder)),
        tolerance=divergence.tolerance,
        stages=stages,
        not_dumped=[name for name in divergence.names if all(stage["name"] != name for stage in stages)],
        first_divergent=first,
        passed=first is None,
    )


def _dumps_to_compare(folder: Path) -> dict[int, Path]:
    dumps = find_dumps(folder)
    if not dumps or 0 in dumps:
        problem = f"{dumps[0]} belongs to no record" if dumps else f"there is nothing to compare in {folder}"
        raise ClefError(f"{problem}. {LAYOUT}")
    return dumps


def _write_reference(folder: Path, number: int, model: Model, record: Record) -> None:
    stages = record_stages(model, record)
    if not all_finite(stages["logits"]):
        raise ClefError(OVERFLOW)
    with os_errors("write", folder):
        folder.mkdir(parents=True, exist_ok=True)
    write_stages(folder, number, stages, {"id": record.id, "model": model.fingerprint})
