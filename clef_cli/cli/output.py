"""Printing a result, and writing it to report files.

Every command's start imports this file, so what only a result needs is imported when there is one.
"""

import os
import shutil
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from clef_cli.choices import Format
from clef_cli.cli.status import GATE_FAILED, say, standard_output
from clef_cli.errors import ClefError, count, os_errors, require_extra

if TYPE_CHECKING:
    from clef_cli.reports.document import Document, View

_FORMATS = {".json": "json", ".md": "markdown", ".xml": "junit", ".html": "html"}


@dataclass(frozen=True)
class ReportFlags:
    format: Annotated[Format, Option(help="How to print the result.")] = "table"
    reports: Annotated[
        list[Path] | None,
        Option("--report", metavar="FILE", help="Also write it as .json, .md, .xml (JUnit) or .html. Repeatable."),
    ] = None

    @property
    def has_page(self) -> bool:
        return any(path.suffix.lower() == ".html" for path in self.reports or ())

    def check(self, arguments: Mapping[str, Any]) -> None:
        """Refuse, before any work, what could not be written after it. `arguments` are all the command's."""
        from clef_cli.api.input_files import check_files

        for path in self.reports or ():
            if path.suffix.lower() not in _FORMATS:
                raise ClefError(f"--report {path}: the name must end in {', '.join(_FORMATS)}.")
        if self.has_page:
            require_extra("plot", "an HTML report", "matplotlib")
        also_written = [arguments[name] for name in ("calibration_file", "rows") if arguments.get(name)]
        check_files(arguments, [*also_written, *(self.reports or ())])

    def emit(self, result: Any, describe: Callable[["View"], "Document"], view: "View") -> None:
        """Write a result to the report files, and print it.

        Files come first, so that a closed pipe does not lose them. The result is printed even if they fail.
        """
        from clef_cli.files.output_files import write_whole
        from clef_cli.reports import markdown, terminal

        renderers: dict[str, Callable[[], bytes]] = {
            "table": lambda: terminal.render(describe(view), *_width_and_colour()).encode(),
            "json": lambda: to_json(result),
            "markdown": lambda: markdown.render(describe(view)).encode(),
        }
        if self.reports:  # XML and HTML take 4 ms to import
            from clef_cli.reports import junit, page

            renderers["junit"] = lambda: junit.render(describe(view)).encode()
            renderers["html"] = lambda: page.render(describe(replace(view, graphic=True))).encode()
        try:
            for path in self.reports or ():
                with write_whole(path) as file:
                    file.write(renderers[_FORMATS[path.suffix.lower()]]())
        finally:
            stream = standard_output()
            with os_errors("write", "standard output"):
                stream.write(renderers[self.format]())
                stream.flush()

    def exit_if_failed(self, verdicts: list[Any]) -> None:
        """Exit 1 if any gate failed, saying so on standard error unless the table on the terminal already does."""
        if failed := sum(not verdict["passed"] for verdict in verdicts):
            if not (self.format == "table" and sys.stdout.isatty()):
                say(f"{failed:,} of {count(len(verdicts), 'gate')} failed.")
            sys.exit(GATE_FAILED)


@dataclass(frozen=True)
class MetricsReportFlags(ReportFlags):
    details: Annotated[
        bool, Option("--details", help="Add the reliability table, confusion matrices and confident mistakes.")
    ] = False
    everything: Annotated[bool, Option("--all", help="List every row of a long table, not just the worst 20.")] = False

    @property
    def needs_details(self) -> bool:
        """Whether the details must be computed, since `--details` or an HTML report shows them."""
        return self.details or self.has_page

    def view(self) -> "View":
        from clef_cli.reports.document import View

        return View(self.everything, self.details)


def to_json(result: Any) -> bytes:
    import orjson

    return orjson.dumps(result, option=orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE)


def _width_and_colour() -> tuple[int | None, bool]:
    """The terminal's width and whether to use colour. A pipe has no width and no colour."""
    if not sys.stdout.isatty():
        return None, False
    plain = os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"
    return shutil.get_terminal_size().columns, not plain
