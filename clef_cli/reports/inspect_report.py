"""The report of `clef inspect`."""

from collections.abc import Mapping
from typing import Any

from clef_cli.checkpoint.differences import Difference, TensorChange
from clef_cli.checkpoint.inspection import Inspection, PartReport, TensorReport
from clef_cli.errors import count
from clef_cli.reports.document import Block, Check, Document, Line, Note, Table, number, precise

_CHANGE_COLUMNS = ["tensor", "here", "there", "max_change", "relative_change", "unchanged"]


def describe_inspection(result: Inspection) -> Document:
    """The report of a model. Tensors come first, so that the summary is still on the screen at the end."""
    problems = result["problems"]
    blocks: list[Block] = [_tensors(result["tensors"])] if "against" not in result else []
    blocks.append(_facts(result))
    if "against" in result:
        blocks += _difference(result["against"])
    blocks += [Note(f"Problem: {problem}", "bad") for problem in problems]
    caveat = result["backbone"] and result["backbone"]["caveat"]
    if caveat and not problems:
        blocks.append(Note(f"The head is ready for `score`, but {caveat}", "strong"))
    elif not problems:
        blocks.append(Note("Names, shapes and values are all sound.", "good"))
    return Document("inspect", blocks, [Check("the head is sound", " ".join(problems) or None)])


def _tensors(tensors: list[TensorReport]) -> Table:
    def line(t: TensorReport) -> Line:
        statistics = ("" if value is None else f"{value:.3g}" for value in (t["mean"], t["std"], t["min"], t["max"]))
        cells = [t["name"], str(t["shape"]), t["dtype"], number(t["count"]), *statistics]
        return Line(cells, "bad" if t["non_finite"] else "plain")

    return Table("", ["tensor", "shape", "dtype", "count", "mean", "std", "min", "max"], [*map(line, tensors)])


def _facts(result: Inspection) -> Table:
    """The table of a model's layout, config and parts."""
    config = dict(result["config"] or {})
    temperatures = dict(config.pop("temperatures", {}))
    for question_type, buckets in config.pop("temperatures_by_options", {}).items():
        temperatures |= {f"{question_type} of {bucket} options": value for bucket, value in buckets.items()}
    facts = {
        "head": result["head"],
        "layout": result["layout"],
        "sha256": result["sha256"],
        "release": result["release"] or "not a known release",
        "family": result["family"] or "unknown",
        "config": _pairs(config) or "unknown",
        "size": f"{count(result['n_tensors'], 'tensor')}, {count(result['n_parameters'], 'parameter')}, "
        f"{count(result['n_bytes'], 'byte')}",
    }
    if result["scalars"]:
        facts["scalars"] = _pairs(result["scalars"])
    if temperatures:
        facts["temperatures"] = _pairs(temperatures)
    if table := result["table"]:
        tensor = f"{table['tensor'] or 'an array'} {table['shape']} {table['dtype']} in " if "shape" in table else ""
        facts["lm_head"] = tensor + table["file"]
    elif result["scalars"]:
        facts["lm_head"] = "none found; records need 'lexical' arrays, or --lm-head"
    parts = {"adapter": result["adapter"], "backbone": result["backbone"]}
    facts |= {name: _part(part) for name, part in parts.items() if part}
    return Table("", ["", ""], [Line(fact) for fact in facts.items()], text_columns=2)


def _part(part: PartReport) -> str:
    """An adapter's or a backbone's folder, with its fingerprint."""
    return (part["folder"] or "not found") + (f" ({part['fingerprint']})" if part["fingerprint"] else "")


def _pairs(values: Mapping[str, Any]) -> str:
    """Keys and values on one line."""
    return ", ".join(f"{key} {precise(value) if isinstance(value, float) else value}" for key, value in values.items())


def _difference(found: Difference) -> list[Block]:
    """The blocks for `--against`: the tensors that changed, and what only one model has."""
    lines = [_change(change) for change in found["changed"]]
    blocks: list[Block] = []
    if lines:
        blocks.append(Table("Changed tensors", _CHANGE_COLUMNS, lines))
    if table := found["table"]:
        blocks.append(Table(f"The lm_head, on {count(table['n_rows'], 'row')}", _CHANGE_COLUMNS, [_change(table)]))
    verdict = f"Against {found['head']}: {len(lines):,} of {count(found['n_compared'], 'tensor')} differ"
    unchanged = "" if found["unchanged"] is None else f"; {_share(found['unchanged'])} of all values are unchanged"
    lists = {
        "Only here": found["only_here"],
        "Only there": found["only_there"],
        "Of another shape, or not floats": found["other_shape"],
        "Config": [
            f"{key} is {'absent' if here is None else here} here and {'absent' if there is None else there} there"
            for key, (here, there) in found["other_config"].items()
        ],
        "The lm_head is not compared": [found["table_skipped"]] if found["table_skipped"] else [],
    }
    notes = [Note(f"{title}: {', '.join(names)}") for title, names in lists.items() if names]
    return [*blocks, Note(f"{verdict}{unchanged}.", "strong"), *notes]


def _change(change: TensorChange) -> Line:
    """The row for one changed tensor."""
    sizes = precise(change["max_change"]), precise(change["relative_change"]), _share(change["unchanged"])
    return Line([change["name"], change["dtype"], change["other_dtype"], *sizes])


def _share(share: float) -> str:
    """A share as a percentage."""
    return f"{min(share, 0.9999) if share < 1 else 1:.2%}"  # never rounded up to all
