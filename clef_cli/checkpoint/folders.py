"""Where a model's files come from: a local folder, or one commit of a Hugging Face repository."""

import os
from pathlib import Path
from typing import NamedTuple

from clef_cli.checkpoint.hub import HUB_ID, HubRepo, hub_repo
from clef_cli.checkpoint.local import LocalFolder
from clef_cli.errors import ClefError, os_errors, suggest
from clef_cli.files.rows import read_object
from clef_cli.files.sources import Fields, PathLike, check_path

_FILE_SUFFIXES = (".safetensors", ".npy", ".npz", ".json", ".gguf", ".bin", ".pt")


Folder = LocalFolder | HubRepo


class Place(NamedTuple):
    """A folder, and the file in it if one was named."""

    folder: Folder
    file: Path | None = None

    def __str__(self) -> str:
        return str(self.file or self.folder)


def resolve(location: PathLike) -> Place:
    """A local path, or OWNER/NAME[/FOLDER][/FILE][@REVISION] on the hub. What could be a local path is one."""
    place, name = _parse(location)
    if name is None:
        return place
    if (file := place.folder.get(name)) is None:
        raise place.folder.lacks(f"{place.folder} has no file {name}.{suggest(name, place.folder.names())}")
    return Place(place.folder, file)


def local_place(location: PathLike) -> Place | None:
    """`resolve` for a local path; None for a place on the hub, from which nothing is downloaded."""
    place, _ = _parse(location)
    return place if isinstance(place.folder, LocalFolder) else None


def read_config(folder: Folder, name: str) -> Fields:
    """A JSON file of the folder; empty if there is none."""
    path = folder.get(name)
    return {} if path is None else read_object(path, "a config")


def as_folder(gguf: Path) -> LocalFolder:
    """A GGUF file is a whole model, and what lies beside it is no part of it. So it stands for a folder of no files."""
    return LocalFolder(gguf)


def _parse(location: PathLike) -> tuple[Place, str | None]:
    """The place, and the name of a file that is still to be downloaded from it."""
    text = os.fspath(check_path(location, "a model"))
    if not text:
        raise ClefError("the model's name is empty. Is a shell variable unset?")
    path = Path(os.path.expanduser(text))  # noqa: PTH111 (Path.expanduser raises for an unknown user)
    with os_errors("read", path):
        if path.exists():
            path = path.absolute()  # tables are read later, perhaps from another working folder
            return Place(LocalFolder(path)) if path.is_dir() else Place(LocalFolder(path.parent), path), None
        match = HUB_ID.fullmatch(text) if isinstance(location, str) else None
        if not match or match["repo"].endswith(_FILE_SUFFIXES) or Path(match["owner"]).is_dir():
            neighbours = [str(other) for other in path.parent.iterdir()] if path.parent.is_dir() else []
            raise ClefError(f"there is no file or folder {path}.{suggest(str(path), neighbours)}")
    repo = hub_repo(match["repo"], match["revision"], match["inside"])
    return (Place(repo.parent), repo.name) if repo.name.endswith(_FILE_SUFFIXES) else (Place(repo), None)
