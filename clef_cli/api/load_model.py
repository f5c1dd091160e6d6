"""Finding and loading a model."""

from pathlib import Path

from clef_cli.api.arguments import check_threads
from clef_cli.checkpoint.locate import choose_model, locate
from clef_cli.checkpoint.model import Model
from clef_cli.files.sources import PathLike, Source, regular_file

__all__ = ["Model", "find_model", "folder_of_source", "load_model", "open_model"]


def load_model(
    model: PathLike | None = None,
    *,
    config: PathLike | None = None,
    lm_head: PathLike | None = None,
    backbone: PathLike | None = None,
    threads: int | None = None,
) -> Model:
    """Load and check a head: a folder, a head file, a GGUF or a Hugging Face id; by default `$CLEF_MODEL`.

    A fine-tune takes a missing config and the table from the base model that it names. `backbone` names another
    base, and `config` and `lm_head` give those two directly.
    """
    loaded = open_model(model, config, lm_head, threads, backbone)
    loaded.finish_hashing()  # so that the caller is free to change the file
    return loaded


def open_model(
    model: PathLike | None,
    config: PathLike | None,
    lm_head: PathLike | None,
    threads: int | None,
    backbone: PathLike | None = None,
) -> Model:
    """`load_model`, but the head's file may still be being hashed; scoring need not wait for that."""
    return Model(locate(choose_model(model), config, backbone), lm_head, check_threads(threads))


def find_model(model: PathLike | None, source: Source) -> PathLike:
    """The model that was given, else `$CLEF_MODEL`, else the one that lies with the input."""
    return choose_model(model, folder_of_source(source))


def folder_of_source(source: Source) -> Path | None:
    file = regular_file(source)
    return None if file is None else file.parent
