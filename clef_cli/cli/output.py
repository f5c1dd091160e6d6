"""Printing a result, and writing it to report files."""

import os
import shutil
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from clef_cli.choices import Format
from clef_cli.cli.status import GATE_FAILED, say, standard_output
from clef_cli.errors import ClefError, count, os_errors, require_extra

if TYPE_CHECKING:
    from clef_cli.reports.document import Document, View

_RENDERERS = {".json": "json", ".md": "markdown", ".xml": "junit", ".html": "page"}


@dataclass(frozen=True)
class Output:
    format: Annotated[Format, Option(help="How to print the result.")] = "table"
    reports: Annotated[
        list[Path] | None,
        Option("--report", metavar="FILE", help="Also write it as .json, .md, .xml (JUnit) or .html. Repeatable."),
    ] = None

    @property
    def has_page(self) -> bool:
        return any(path.suffix.lower() == ".html" for path in self.reports or ())

    def check(self, inputs: Iterable[object], also_written: Iterable[Path] = ()) -> None:
        """Refuse, before any work, what could not be written after it."""
        from clef_cli.files.writing import check_outputs

        for path in self.reports or ():
            if path.suffix.lower() not in _RENDERERS:
                raise ClefError(f"--report {path}: the name must end in {', '.join(_RENDERERS)}.")
        if self.has_page:
            require_extra("plot", "an HTML report", "matplotlib")
        check_outputs([*also_written, *(self.reports or ())], inputs)

    def emit(self, result: Any, describe: Callable[["View"], "Document"], view: "View") -> None:
        """Files first, so that a closed pipe doesn't lose them; and the result is printed even if they fail."""
        from clef_cli.files.writing import write_whole

        def render(renderer: str, **options: Any) -> bytes:
            if renderer == "json":
                return to_json(result)
            document = describe(replace(view, graphic=renderer == "page"))
            return str(import_module(f"clef_cli.reports.{renderer}").render(document, **options)).encode()

        try:
            for path in self.reports or ():
                with write_whole(path) as file:
                    file.write(render(_RENDERERS[path.suffix.lower()]))
        finally:
            stream = standard_output()
            with os_errors("write", "standard output"):
                stream.write(render("terminal", **_terminal()) if self.format == "table" else render(self.format))
                stream.flush()

    def exit_if_failed(self, verdicts: list[Any]) -> None:
        if failed := sum(not verdict["passed"] for verdict in verdicts):
            if not (self.format == "table" and sys.stdout.isatty()):
                say(f"{failed:,} of {count(len(verdicts), 'gate')} failed.")
            sys.exit(GATE_FAILED)


@dataclass(frozen=True)
class MetricsOutput(Output):
    details: Annotated[
        bool, Option("--details", help="Add the reliability table, confusion matrices and confident mistakes.")
    ] = False
    everything: Annotated[bool, Option("--all", help="List every row of a long table, not just the worst 20.")] = False

    @property
    def needs_details(self) -> bool:
        return self.details or self.has_page

    def view(self) -> "View":
        from clef_cli.reports.document import View

        return View(self.everything, self.details)


def to_json(result: Any) -> bytes:
    import orjson

    return orjson.dumps(result, option=orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE)


def _terminal() -> dict[str, Any]:
    if not sys.stdout.isatty():
        return {}
    plain = os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"
    return {"width": shutil.get_terminal_size().columns, "colour": not plain}
