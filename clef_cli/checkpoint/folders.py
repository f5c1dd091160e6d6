"""Where a model's files come from: a local folder, or one commit of a Hugging Face repository."""

import os
import re
from dataclasses import dataclass
from pathlib import Path, PurePosixPath, PureWindowsPath

from clef_cli.errors import ClefError, first_line, os_errors, require_extra, show, suggest
from clef_cli.files.rows import PathLike, check_path

_HUB_ID = re.compile(r"(?P<repo>(?P<owner>\w[\w.-]*)/\w[\w.-]*)(@(?P<revision>[\w./-]+))?", re.ASCII)
_FILE_SUFFIXES = (".safetensors", ".npy", ".npz", ".json", ".gguf", ".bin", ".pt")


@dataclass(frozen=True)
class LocalFolder:
    path: Path

    def __str__(self) -> str:
        return str(self.path)

    def get(self, name: str) -> Path | None:
        path = self.path / _inside(name)
        with os_errors("read", path):
            return path if path.is_file() else None

    def lacks(self, problem: str) -> ClefError:
        return ClefError(problem)


@dataclass
class HubRepo:
    """Files are downloaded one by one, as they are asked for. The first one fixes the commit for the rest."""

    repo: str
    revision: str | None
    pinned: bool = False
    offline: bool = False  # once the hub has not answered, only the cache is asked

    def __str__(self) -> str:
        return self.repo

    def get(self, name: str) -> Path | None:
        import huggingface_hub as hub

        depth = len(_inside(name).parts)
        try:
            path = Path(hub.hf_hub_download(self.repo, name, revision=self.revision, local_files_only=self.offline))
        except hub.errors.LocalEntryNotFoundError as error:  # a mirror's plain 404 arrives as this too
            status = getattr(getattr(error.__cause__, "response", None), "status_code", None)
            if status in (401, 403):
                raise self._failure(f"the hub refuses it ({status}); a private model needs `hf auth login`") from error
            self.offline = status != 404
            return None
        except hub.errors.EntryNotFoundError:
            return None
        except hub.errors.RevisionNotFoundError as error:
            raise ClefError(f"{self.repo} has no revision {show(self.revision)}.") from error
        except Exception as error:  # the client's own errors, and those of whichever HTTP library it uses
            raise self._failure(f"the hub did not give it ({first_line(error)})") from error
        self.revision, self.pinned = path.parents[depth - 1].name, True  # the cache names a snapshot by its commit
        return path

    def download(self) -> Path:
        """The whole commit, as a local folder."""
        import huggingface_hub as hub

        return Path(hub.snapshot_download(self.repo, revision=self.revision, local_files_only=self.offline))

    def lacks(self, problem: str) -> ClefError:
        """The error for a file that is needed and is not there."""
        if self.offline:
            return self._failure("the hub cannot be reached, and its cache lacks a file that is needed")
        return ClefError(problem) if self.pinned else self._failure("the hub has no model files under it")

    def _failure(self, reason: str) -> ClefError:
        if self.pinned:
            return ClefError(f"cannot download from {self.repo}: {reason}.")
        return ClefError(f"there is no local file or folder {self.repo}, and as a Hugging Face id, {reason}.")


Folder = LocalFolder | HubRepo


def resolve(location: PathLike) -> Path | Folder:
    """A file, a folder or a repository. Only text of the form OWNER/NAME that cannot be a local path is an id."""
    text = os.fspath(check_path(location, "a model"))
    if not text:
        raise ClefError("the model's name is empty. Is a shell variable unset?")
    path = Path(os.path.expanduser(text))  # noqa: PTH111 (Path.expanduser raises for an unknown user)
    with os_errors("read", path):
        if path.exists():
            return LocalFolder(path.absolute()) if path.is_dir() else path.absolute()  # tables are read later
        match = _HUB_ID.fullmatch(text) if isinstance(location, str) else None
        if not match or text.endswith(_FILE_SUFFIXES) or Path(match["owner"]).is_dir():
            neighbours = [str(other) for other in path.parent.iterdir()] if path.parent.is_dir() else []
            raise ClefError(f"there is no file or folder {path}.{suggest(str(path), neighbours)}")
    require_extra("hub", f"there is no local file or folder {text}. Reading it as a Hugging Face id", "huggingface_hub")
    return HubRepo(match["repo"], match["revision"])


def folder_of(found: Path | Folder) -> Folder:
    return LocalFolder(found.parent) if isinstance(found, Path) else found


def _inside(name: str) -> PurePosixPath:
    """A file name, possibly from a downloaded index, that stays within its model."""
    windows = PureWindowsPath(name)  # it splits on both kinds of slash
    if not windows.parts or windows.anchor or ".." in windows.parts or "\0" in name:
        raise ClefError(f"the file name {show(name)} reaches outside the model's folder.")
    return PurePosixPath(name)
