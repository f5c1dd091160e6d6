"""Finding and loading a model."""

from pathlib import Path

from clef_cli.api.arguments import check_threads
from clef_cli.checkpoint.locate import choose_model, locate
from clef_cli.checkpoint.model import Model
from clef_cli.errors import ClefError
from clef_cli.files.sources import PathLike, Source, regular_file

__all__ = ["Model", "find_model", "folder_of_source", "load_model", "model_for"]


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
    loaded = Model(locate(choose_model(model), config, backbone), lm_head, check_threads(threads))
    loaded.finish_hashing()  # so that the caller is free to change the file
    return loaded


def model_for(
    records: Source,
    model: Model | PathLike | None,
    *,
    config: PathLike | None,
    lm_head: PathLike | None,
    backbone: PathLike | None,
    threads: int | None = None,
) -> Model:
    """The model to score `records` with. Its file may still be being hashed, since scoring need not wait for that."""
    if not isinstance(model, Model):
        return Model(locate(find_model(model, records), config, backbone), lm_head, check_threads(threads))
    if any(part is not None for part in (config, lm_head, backbone)):
        raise ClefError("the model is loaded already, so config=, lm_head= and backbone= belong to `load_model`.")
    return model


def find_model(model: PathLike | None, source: Source) -> PathLike:
    """The model that was given, else `$CLEF_MODEL`, else the one that lies with the input."""
    return choose_model(model, folder_of_source(source))


def folder_of_source(source: Source) -> Path | None:
    """The folder that an input file is in; None for a pipe, or rows in memory."""
    file = regular_file(source)
    return None if file is None else file.parent
