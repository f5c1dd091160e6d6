"""Finding a head and its config."""

import os
from dataclasses import dataclass
from pathlib import Path

from clef_cli.checkpoint import compact_config, joint_config
from clef_cli.checkpoint.architecture import Architecture
from clef_cli.checkpoint.folders import Folder, LocalFolder, folder_of, resolve
from clef_cli.checkpoint.table import INDEX_FILE
from clef_cli.errors import ClefError, at
from clef_cli.files.rows import PathLike, read_object, source_name

ENVIRONMENT_VARIABLE = "CLEF_MODEL"

_LITERT_FOLDER = "head"
_LAYOUTS = {
    joint_config.HEAD_FILE: joint_config.CONFIG_FILE,
    compact_config.HEAD_FILE: compact_config.CONFIG_FILE,
    f"{_LITERT_FOLDER}/{joint_config.HEAD_FILE}": f"{_LITERT_FOLDER}/{joint_config.CONFIG_FILE}",
}


@dataclass(frozen=True)
class Checkpoint:
    folder: Folder  # where to look for the table and the backbone
    head: Path
    config: PathLike | None

    def architecture(self) -> Architecture:
        if self.config is None:
            raise self.folder.lacks(
                f"there is no {joint_config.CONFIG_FILE} beside {self.head}, and the number of attention heads "
                "cannot be read off the tensors. Pass --config FILE, such as that of the release it was fine-tuned from."
            )
        config = read_object(self.config, "a config")
        with at(source_name(self.config, "config")):
            if config.get("format") == compact_config.FORMAT:
                return compact_config.CompactArchitecture(config)
            return joint_config.JointArchitecture(config)


def choose_model(given: PathLike | None, near: Path | None = None) -> PathLike:
    """The model that was given, else the environment's, else one that lies with the records in the folder `near`."""
    if given is not None:
        return given
    if named := os.environ.get(ENVIRONMENT_VARIABLE):
        return named
    for folder in () if near is None else (near / "model", near):
        if any(LocalFolder(folder).get(name) for name in _LAYOUTS):
            return folder
    nearby = "" if near is None else f", and there is no head in {near / 'model'} or in {near.absolute()}"
    raise ClefError(
        f"no model was given{nearby}. Pass a folder, a head file or a Hugging Face id as the model "
        f"(--model), or set {ENVIRONMENT_VARIABLE}."
    )


def locate(model: PathLike, config: PathLike | None = None) -> Checkpoint:
    if config == "":
        raise ClefError("--config is empty. Is a shell variable unset?")
    found = resolve(model)
    if isinstance(found, Path):
        beside = folder_of(found)
        names = (
            (joint_config.CONFIG_FILE, compact_config.CONFIG_FILE)
            if found.name == compact_config.HEAD_FILE
            else (joint_config.CONFIG_FILE,)
        )
        return Checkpoint(_root(beside), found, config or next(filter(None, map(beside.get, names)), None))
    for head_name, config_name in _LAYOUTS.items():
        if head := found.get(head_name):
            return Checkpoint(
                _root(found), head, config or found.get(config_name) or found.get(joint_config.CONFIG_FILE)
            )
    if isinstance(found, LocalFolder) and any(found.path.glob("*.gguf")):
        raise ClefError(f"{found} holds a GGUF model, which is quantised. Pass the original {joint_config.HEAD_FILE}.")
    raise found.lacks(
        f"{found} has no {joint_config.HEAD_FILE} (Clef) or {compact_config.HEAD_FILE} (sysone). Pass the head's file."
    )


def local_files(model: PathLike) -> list[Path]:
    folder = folder_of(resolve(model))
    if not isinstance(folder, LocalFolder):
        return []
    return [Path(model), *(folder.path / name for name in (*_LAYOUTS, *_LAYOUTS.values(), INDEX_FILE))]


def _root(folder: Folder) -> Folder:
    """The whole model, given LiteRT's folder for the head."""
    if isinstance(folder, LocalFolder) and folder.path.name == _LITERT_FOLDER:
        parent = LocalFolder(folder.path.parent)
        return parent if parent.get("lm_head.safetensors") else folder
    return folder
