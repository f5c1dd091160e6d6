"""The files that a command reads. They are listed here, once, so that no output can ever replace one."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

from clef_cli.errors import ClefError
from clef_cli.files.output_files import check_outputs, output_file
from clef_cli.files.sources import STDIN, PathLike, is_folder, regular_file

Destination = PathLike | BinaryIO

# Every argument of any command or function that names a file or a folder of rows, or one JSON file.
_FILES = ("records", "requests", "predictions", "base", "new", "labels", "train", "questions", "calibration", "config")
# Every one that names a model, or a part of one.
_MODELS = ("model", "backbone", "lm_head", "against")


def check_files(arguments: Mapping[str, Any], outputs: Iterable[Path] = ()) -> None:
    """Before any work, refuse two inputs from standard input, and outputs that are unwritable or are inputs.

    `arguments` are all those of the call, by name.
    """
    files = list(_paths(arguments, _FILES))
    if sum(file in (STDIN, "/dev/stdin") for file in files) > 1:
        raise ClefError("standard input ('-') can stand for only one file.")
    if outputs := list(outputs):
        in_folders = [path for folder in filter(is_folder, files) for path in Path(folder).glob("*.json")]
        check_outputs(outputs, [*files, *in_folders, *_model_files(arguments)])


def check_destination(output: Destination | None, arguments: Mapping[str, Any]) -> Path | BinaryIO | None:
    """`check_files` for a long job, which writes its `output` and a journal beside it."""
    from clef_cli.jobs.runner import working_files  # `eval` starts quicker without this package

    destination = output_file(output) if isinstance(output, str | os.PathLike) else output
    check_files(arguments, working_files(destination) if isinstance(destination, Path) else [])
    return destination


def _paths(arguments: Mapping[str, Any], names: Iterable[str]) -> Iterator[str | os.PathLike[str]]:
    """The paths among the named arguments. Rows and models that are given in memory have none."""
    for name in names:
        value = arguments.get(name)
        several = value if name == "new" and value else [value]  # only `compare` takes several files in one argument
        yield from (one for one in several if isinstance(one, str | os.PathLike))


def _model_files(arguments: Mapping[str, Any]) -> list[Path]:
    """The local files of every model that the call uses, including the default one."""
    if "model" not in arguments:
        return []
    from clef_cli.checkpoint.locate import choose_model, local_files  # `eval` starts quicker without this package

    models = list(_paths(arguments, _MODELS))
    source = regular_file(arguments.get("records") or arguments.get("requests"))
    with suppress(ClefError):  # the command itself reports a model that cannot be found
        models += [] if arguments["model"] else [choose_model(None, source and source.parent)]
    return [file for model in models for file in local_files(model)]
