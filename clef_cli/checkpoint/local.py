"""A model's files in a local folder."""

from dataclasses import dataclass
from pathlib import Path, PurePosixPath, PureWindowsPath

from clef_cli.errors import ClefError, os_errors, show


@dataclass(frozen=True)
class LocalFolder:
    path: Path

    def __str__(self) -> str:
        return str(self.path)

    @property
    def name(self) -> str:
        return self.path.name

    @property
    def parent(self) -> "LocalFolder":
        return LocalFolder(self.path.parent)

    def get(self, name: str) -> Path | None:
        path = self.path / inner_path(name)
        with os_errors("read", path):
            return path if path.is_file() else None

    on_disk = get

    def has(self, name: str) -> bool:
        return self.get(name) is not None

    def names(self) -> list[str]:
        with os_errors("read", self.path):
            return sorted(path.name for path in self.path.iterdir() if not is_hidden(path.name))

    def download(self) -> Path:
        return self.path

    def lacks(self, problem: str) -> ClefError:
        return ClefError(problem)


def is_hidden(name: str) -> bool:
    """Such files are no part of a model. macOS writes `._model.gguf` beside `model.gguf` on some disks."""
    return name.startswith(".")


def inner_path(name: str) -> PurePosixPath:
    """A file name, possibly from a downloaded index, that stays within its model."""
    windows = PureWindowsPath(name)  # it splits on both slashes
    if not windows.parts or windows.anchor or ".." in windows.parts or "\0" in name:
        raise ClefError(f"the file name {show(name)} reaches outside the model's folder.")
    return PurePosixPath(name)
