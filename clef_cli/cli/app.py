"""The `clef` command."""

import dataclasses
import inspect
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from clef_cli.cli import evaluation_commands, model_commands
from clef_cli.cli.output import ReportFlags
from clef_cli.cli.status import exit_statuses, import_numpy, prepare_process
from clef_cli.version import __version__

_SECTIONS = {
    "Evaluate a log that you have": ("eval",),
    "Check a quantisation or a port": ("predict", "compare", "inspect", "trace"),
    "Choose a checkpoint and automate its answers": ("extract", "score", "calibrate"),
}


class _CommandsBySection(TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, self.commands))
        for title, names in _SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(name.ljust(width), self.commands[name].get_short_help_str(80)) for name in names])


app = typer.Typer(
    cls=_CommandsBySection,
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"clef {__version__}")
        raise typer.Exit


@app.callback(epilog="\b\nExample:\n  clef score records.jsonl | clef eval - labels.jsonl")
def _clef(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Test Clef decision models before you ship them.

    \b
    requests --extract--> records --score--> predictions --eval--> report
    requests ----------predict-------------> predictions

    Exit status: 0 done; 1 a gate failed or a port diverged; 2 bad usage or input; 70 a bug in clef.
    """


def _add_command(name: str, function: Callable[..., None], example: str) -> None:
    """Register a command. A parameter whose type is a dataclass stands for that group of options."""
    own = inspect.signature(function).parameters
    groups: dict[str, Any] = {key: p.annotation for key, p in own.items() if dataclasses.is_dataclass(p.annotation)}
    flat = [
        parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY)
        for key in own
        for parameter in (inspect.signature(groups[key]).parameters.values() if key in groups else [own[key]])
    ]

    @wraps(function)
    def command(**values: Any) -> None:
        arguments = dict(values)
        for key, group in groups.items():
            values[key] = group(**{field.name: values.pop(field.name) for field in dataclasses.fields(group)})
        with exit_statuses():
            import_numpy()
            if isinstance(output := values.get("output"), ReportFlags):
                output.check(arguments)
            function(**values)

    command.__signature__ = inspect.Signature(flat)  # type: ignore[attr-defined]
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in flat}
    app.command(name, epilog=f"\b\nExample:\n  {example}")(command)


_add_command("inspect", model_commands.inspect_command, model_commands.INSPECT_EXAMPLE)
_add_command("extract", model_commands.extract_command, model_commands.EXTRACT_EXAMPLE)
_add_command("score", model_commands.score_command, model_commands.SCORE_EXAMPLE)
_add_command("predict", model_commands.predict_command, model_commands.PREDICT_EXAMPLE)
_add_command("trace", model_commands.trace_command, model_commands.TRACE_EXAMPLE)
_add_command("eval", evaluation_commands.evaluate_command, evaluation_commands.EVALUATE_EXAMPLE)
_add_command("compare", evaluation_commands.compare_command, evaluation_commands.COMPARE_EXAMPLE)
_add_command("calibrate", evaluation_commands.calibrate_command, evaluation_commands.CALIBRATE_EXAMPLE)


def main() -> None:
    prepare_process()
    with exit_statuses():
        app(prog_name="clef")
