"""The report of `clef inspect`."""

from collections.abc import Mapping
from typing import Any

from clef_cli.checkpoint.inspection import Difference, Inspection, TensorReport
from clef_cli.errors import count
from clef_cli.reports.document import Block, Check, Document, Line, Note, Table, number, precise


def describe_inspection(result: Inspection) -> Document:
    """Tensors first, so that what a person wants most is still on the screen at the end."""
    problems = result["problems"]
    blocks: list[Block] = [_tensors(result["tensors"])] if "against" not in result else []
    blocks.append(_facts(result))
    if "against" in result:
        blocks += _difference(result["against"])
    blocks += [Note(f"Problem: {problem}", "bad") for problem in problems]
    blocks += [] if problems else [Note("Names, shapes and values are all sound.", "good")]
    return Document("inspect", blocks, [Check("the head is sound", " ".join(problems) or None)])


def _tensors(tensors: list[TensorReport]) -> Table:
    def line(t: TensorReport) -> Line:
        statistics = ("" if value is None else f"{value:.3g}" for value in (t["mean"], t["std"], t["min"], t["max"]))
        cells = [t["name"], str(t["shape"]), t["dtype"], number(t["count"]), *statistics]
        return Line(cells, "bad" if t["non_finite"] else "plain")

    return Table("", ["tensor", "shape", "dtype", "count", "mean", "std", "min", "max"], [*map(line, tensors)])


def _facts(result: Inspection) -> Table:
    facts = {
        "head": result["head"],
        "sha256": result["sha256"],
        "release": result["release"] or "not a known release",
        "family": result["family"] or "unknown",
        "config": _pairs(result["config"] or {}) or "unknown",
        "size": f"{count(result['n_tensors'], 'tensor')}, {count(result['n_parameters'], 'parameter')}, "
        f"{count(result['n_bytes'], 'byte')}",
    }
    if result["scalars"]:
        facts["scalars"] = _pairs(result["scalars"])
    if table := result["table"]:
        tensor = f"{table['tensor'] or 'an array'} {table['shape']} in " if "shape" in table else ""
        facts["table"] = tensor + table["file"]
    elif result["scalars"]:
        facts["table"] = "none found; records need 'lexical' arrays, or --lm-head"
    return Table("", ["", ""], [Line(fact) for fact in facts.items()], text_columns=2)


def _pairs(values: Mapping[str, Any]) -> str:
    return ", ".join(f"{key} {precise(value) if isinstance(value, float) else value}" for key, value in values.items())


def _difference(found: Difference) -> list[Block]:
    lines = [
        Line([c["name"], precise(c["max_change"]), precise(c["relative_change"]), _share(c["unchanged"])])
        for c in found["changed"]
    ]
    blocks: list[Block] = []
    if lines:
        blocks.append(Table("Changed tensors", ["tensor", "max_change", "relative_change", "unchanged"], lines))
    verdict = f"Against {found['head']}: {len(lines):,} of {count(found['n_compared'], 'tensor')} differ"
    unchanged = "" if found["unchanged"] is None else f"; {_share(found['unchanged'])} of all values are unchanged"
    lists = {
        "Only here": found["only_here"],
        "Only there": found["only_there"],
        "Of another shape, or not floats": found["other_shape"],
        "Config": [f"{key} is {here} here and {there} there" for key, (here, there) in found["other_config"].items()],
    }
    notes = [Note(f"{title}: {', '.join(names)}") for title, names in lists.items() if names]
    return [*blocks, Note(f"{verdict}{unchanged}.", "strong"), *notes]


def _share(share: float) -> str:
    return f"{min(share, 0.9999) if share < 1 else 1:.2%}"  # never rounded up to all
