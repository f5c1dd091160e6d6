"""Finding a model's head, and from there its config and its lm_head."""

import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from clef_cli.checkpoint import compact_config, joint_config
from clef_cli.checkpoint.architecture import Architecture
from clef_cli.checkpoint.backbone_files import BACKBONE_CONFIG, BACKBONE_FILES, INDEX_FILE, MODELOPT_CONFIG, WHOLE_FILE
from clef_cli.checkpoint.fine_tunes import ADAPTER_WEIGHTS, CONFIG_FILES, MERGE_NOTE, ModelLayout
from clef_cli.checkpoint.folders import Folder, HubRepo, LocalFolder, as_folder, local_place, read_config, resolve
from clef_cli.checkpoint.gguf_model import GgufHead, only_gguf
from clef_cli.checkpoint.head_file import HeadFile
from clef_cli.checkpoint.lm_head import LM_HEAD_FILES, TIED_NAME, LmHead, find_lm_head, open_lm_head
from clef_cli.errors import ClefError, at, option
from clef_cli.files.gguf_file import is_gguf
from clef_cli.files.rows import read_object
from clef_cli.files.sources import PathLike, source_name
from clef_cli.files.tensors import list_tensors
from clef_cli.schema.provenance import fingerprint

ENVIRONMENT_VARIABLE = "CLEF_MODEL"

_HEAD_FOLDERS = ("head", "clef_head")  # LiteRT's, and that of FP8 and NVFP4 models
_HEAD_FILES = (
    joint_config.HEAD_FILE,
    compact_config.HEAD_FILE,
    *(f"{folder}/{joint_config.HEAD_FILE}" for folder in _HEAD_FOLDERS),
)
_JOINT_CONFIGS = (joint_config.CONFIG_FILE, *(f"{folder}/{joint_config.CONFIG_FILE}" for folder in _HEAD_FOLDERS))
_WEIGHT_FILES = (*LM_HEAD_FILES, WHOLE_FILE, INDEX_FILE)
_UNREAD_FORMATS = {
    ".onnx": "ONNX",
    ".tflite": "a LiteRT graph",
    ".litertlm": "a LiteRT graph",
    ".mlpackage": "Core ML",
    ".mlmodelc": "Core ML",
    ".pte": "ExecuTorch",
    ".engine": "TensorRT",
    ".pt": "a PyTorch pickle",
    ".pth": "a PyTorch pickle",
}


@dataclass(frozen=True)
class Checkpoint:
    """A head, and where to look for the rest of its model."""

    head: HeadFile
    parts: ModelLayout
    given_config: PathLike | None  # by the user, or beside the head

    @cached_property
    def config_file(self) -> PathLike | None:
        """The head's config: the one given or beside it, else its base's.

        None for a head whose file holds its config.
        """
        if self.given_config is not None or self.head.config is not None:
            return self.given_config
        try:
            base = self.parts.backbone
        except ClefError as error:
            needed = f"The base is needed for its {joint_config.CONFIG_FILE}, unless {option('config')} gives one."
            raise ClefError(f"{error.problem} {needed}", *error.place) from error
        if (config := _first(base, _JOINT_CONFIGS)) is None:
            raise base.lacks(
                f"there is no {joint_config.CONFIG_FILE} beside {self.head.path}, and the number of attention heads "
                f"cannot be read off the tensors. Pass {option('config')} with that of the release it came from."
            )
        return config

    @property
    def config_name(self) -> str:
        return source_name(self.config_file or self.head.path, "config")

    def architecture(self) -> Architecture:
        """Read and check the head's config."""
        config = read_object(self.config_file or self.head.config or {}, "a config")
        temperatures = self.head.temperatures or self.parts.temperatures
        with at(self.config_name):
            if config.get("format") == compact_config.FORMAT:
                return compact_config.CompactArchitecture(config)
            return joint_config.JointArchitecture(config, temperatures)

    def fingerprint(self) -> str:
        return fingerprint(self.head.sha256())

    def lm_head_folder(self) -> Folder:
        """Where to look for the lm_head: among the model's own weights if it has any, else among its base's."""
        own = self.parts.folder
        if self.parts.given_backbone is None and any(map(own.has, _WEIGHT_FILES)):
            return own
        return self.parts.backbone

    def find_lm_head(self) -> LmHead | None:
        """The model's lm_head; None if it has none, or if its adapter changes it."""
        given = self.parts.given_backbone
        if given is None and self.head.table is not None:
            return LmHead(*self.head.table)
        table = find_lm_head(self.lm_head_folder()) if given is None else open_lm_head(given)
        if table is None or not self.parts.has_adapter or self.parts.adapter is None:
            return table
        modules = {"lm_head", "embed_tokens"} if str(table.name).endswith(TIED_NAME) else {"lm_head"}
        adapted = list_tensors(self.parts.adapter / ADAPTER_WEIGHTS)
        return None if any(modules.intersection(name.split(".")) for name in adapted) else table


def choose_model(given: PathLike | None, near: Path | None = None) -> PathLike:
    """The model that was given, else the environment's, else one that lies with the records in the folder `near`."""
    if given is not None:
        return given
    if named := os.environ.get(ENVIRONMENT_VARIABLE):
        return named
    for folder in () if near is None else (near / "model", near):
        if _first(LocalFolder(folder), _HEAD_FILES):
            return folder
    nearby = "" if near is None else f", and there is no head in {near / 'model'} or in {near.absolute()}"
    raise ClefError(
        f"no model was given{nearby}. Pass a folder, a head file or a Hugging Face id as the model "
        f"({option('model')}), or set {ENVIRONMENT_VARIABLE}."
    )


def locate(model: PathLike, config: PathLike | None = None, backbone: PathLike | None = None) -> Checkpoint:
    """Find a model's head and read its list of tensors. `config` and `backbone` take the place of the model's own."""
    if config == "":
        raise ClefError(f"{option('config')} is empty. Is a shell variable unset?")
    if backbone is not None and (local := local_place(backbone)):
        backbone = Path(str(local))  # checked and absolute, since it may be read much later or never
    folder, file = resolve(model)
    file = file or _first(folder, _HEAD_FILES) or only_gguf(folder)
    if file is None:
        raise folder.lacks(
            f"{folder} has no {joint_config.HEAD_FILE} (Clef), {compact_config.HEAD_FILE} (sysone) or GGUF file. "
            f"{_unread_format(folder.names()) or 'Pass the file of the head.'}"
        )
    if is_gguf(file):
        return Checkpoint(GgufHead(file, folder), ModelLayout(as_folder(file), backbone), config)
    if advice := _unread_format([file.name]):
        raise ClefError(f"cannot read {file}. {advice}")
    root = _root(folder)
    if isinstance(root, HubRepo):
        for name in CONFIG_FILES:  # they are small, and say whether there is an adapter or a temperature
            root.fetch_if_present(name)
    return Checkpoint(HeadFile(file), ModelLayout(root, backbone), config or _config_beside(file, folder))


def has_head(folder: Folder) -> bool:
    """Whether a folder has a head in safetensors. Nothing is downloaded."""
    return any(map(folder.has, _HEAD_FILES))


def local_files(model: PathLike) -> list[Path]:
    """The files, other than arrays, that may be read of a local model and of the local base that it names."""
    folders = []
    with suppress(ClefError):  # loading the model reports what is wrong with it
        place = local_place(model)
        if place is not None:
            folders += [place.folder, _root(place.folder)]
            folders.append(ModelLayout(_root(place.folder)).backbone)
    names = (*_JOINT_CONFIGS, *CONFIG_FILES, *BACKBONE_FILES, MODELOPT_CONFIG, MERGE_NOTE)
    paths = [folder.path for folder in folders if isinstance(folder, LocalFolder)]
    return [Path(model), *(path / name for path in paths for name in names)] if folders else []


def _first(folder: Folder, names: tuple[str, ...]) -> Path | None:
    """The first of `names` that the folder has."""
    return next(filter(None, map(folder.get, names)), None)


def _unread_format(names: Iterable[str]) -> str | None:
    """Advice for a model in a format that clef does not read, such as ONNX; None if no name has such a suffix."""
    found = next((_UNREAD_FORMATS[Path(name).suffix] for name in names if Path(name).suffix in _UNREAD_FORMATS), None)
    return found and f"clef does not read {found}; pass the {joint_config.HEAD_FILE} that it was made from."


def _config_beside(head: Path, folder: Folder) -> Path | None:
    """The config file next to a head, in any of the layouts; None if there is none."""
    if head.parent.name in _HEAD_FOLDERS and (own := folder.get(f"{head.parent.name}/{joint_config.CONFIG_FILE}")):
        return own
    if head.name == compact_config.HEAD_FILE and read_config(folder, BACKBONE_CONFIG).get("format"):
        return folder.get(compact_config.CONFIG_FILE)
    return folder.get(joint_config.CONFIG_FILE)


def _root(folder: Folder) -> Folder:
    """The model's top folder. It is the parent of `folder` in the layouts that keep their head in a subfolder."""
    if folder.name in _HEAD_FOLDERS and any(map(folder.parent.has, _WEIGHT_FILES)):
        return folder.parent
    return folder
