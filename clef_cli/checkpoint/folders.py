"""Where a model's files come from: a local folder, or one commit of a Hugging Face repository."""

import os
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import NamedTuple, TypeVar

from clef_cli.errors import ClefError, first_line, os_errors, require_extra, show, suggest
from clef_cli.files.rows import read_object
from clef_cli.files.sources import Fields, PathLike, check_path

HUB_ID = re.compile(
    r"(?P<repo>(?P<owner>\w[\w.-]*)/\w[\w.-]*)(?P<inside>(/\w[\w.+-]*)*)/?(@(?P<revision>[\w./-]+))?", re.ASCII
)

Result = TypeVar("Result")


@dataclass(frozen=True)
class LocalFolder:
    """A local folder, with the same methods as a `HubRepo`."""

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
        """The path of a file in it; None if there is no such file."""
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
        """The error for a file that is needed and is not there."""
        return ClefError(problem)


def is_hidden(name: str) -> bool:
    """Whether a file is hidden, and so no part of a model.

    On some disks, macOS writes `._model.gguf` beside `model.gguf`.
    """
    return name.startswith(".")


def inner_path(name: str) -> PurePosixPath:
    """Check that a file name, which may come from a downloaded index, stays inside the model's folder."""
    windows = PureWindowsPath(name)  # it splits on both slashes
    if not windows.parts or windows.anchor or ".." in windows.parts or "\0" in name:
        raise ClefError(f"the file name {show(name)} reaches outside the model's folder.")
    return PurePosixPath(name)


@dataclass
class HubRepo:
    """A repository on the hub.

    Files are downloaded as they are asked for, and the first fixes the commit for the rest.
    """

    repo: str
    revision: str | None
    subfolder: PurePosixPath
    advice: str  # ends an error, for a repository that the user did not name
    pinned: bool = False
    listed: bool = False  # it is known to exist, even if no file has come from it
    offline: bool = False  # once the hub has not answered, only the cache is asked

    def __str__(self) -> str:
        return str(self.repo / self.subfolder)

    @property
    def name(self) -> str:
        return self.subfolder.name

    @property
    def parent(self) -> "HubRepo":
        return replace(self, subfolder=self.subfolder.parent)

    def get(self, name: str) -> Path | None:
        """The file, downloaded unless it is in the cache."""
        import huggingface_hub as hub

        file = self.subfolder / inner_path(name)
        if self._known_to_lack(name):
            return None
        found = self._ask(
            lambda: hub.hf_hub_download(self.repo, str(file), revision=self.revision, local_files_only=self.offline)
        )
        if found is None:
            return None
        self.revision, self.pinned = Path(found).parents[len(file.parts) - 1].name, True  # a snapshot's name
        return Path(found)

    def on_disk(self, name: str) -> Path | None:
        """The file, if it is in the cache already."""
        found = self._look_in_cache(name)
        return Path(found) if isinstance(found, str) else None

    def has(self, name: str) -> bool:
        """Whether there is such a file. It is not downloaded."""
        import huggingface_hub as hub

        if self.pinned and self.on_disk(name):
            return True
        if self.offline or self._known_to_lack(name):
            return self.on_disk(name) is not None
        file = str(self.subfolder / inner_path(name))
        return bool(self._ask(lambda: hub.hf_hub_download(self.repo, file, revision=self.revision, dry_run=True)))

    def fetch_if_present(self, name: str) -> None:
        """Download an optional file. Offline, one that is not cached must not pass for one that does not exist."""
        if self.get(name) is not None or not self.offline or self._known_to_lack(name):
            return
        listing = self._cached_listing()
        if listing is None or str(self.subfolder / name) in listing:
            raise self._failure(
                f"the hub cannot be reached, and {name} is not in its cache, so the model may be incomplete. Run "
                "`clef inspect` on it once while online, or pass the folder of a whole copy"
            )

    def _cached_listing(self) -> set[str] | None:
        """The repository's files, which newer clients remember after `hf download`."""
        import huggingface_hub as hub

        with suppress(Exception):  # an older client has no such function
            return {file.path for file in hub.get_cached_repo_tree(self.repo, revision=self.revision)}
        return None

    def names(self) -> list[str]:
        """The files directly in it, as far as they can be listed."""
        import huggingface_hub as hub

        with suppress(Exception):  # a mirror may serve files but no lists, and the cache may have nothing
            if self.offline:
                return LocalFolder(self.download()).names()
            files = [PurePosixPath(name) for name in hub.list_repo_files(self.repo, revision=self.revision)]
            self.listed = True
            return sorted(file.name for file in files if file.parent == self.subfolder and not is_hidden(file.name))
        return []

    def download(self) -> Path:
        """All the files, as a local folder."""
        import huggingface_hub as hub

        patterns = f"{self.subfolder}/*" if self.name else None
        snapshot = hub.snapshot_download(
            self.repo, revision=self.revision, allow_patterns=patterns, local_files_only=self.offline
        )
        return Path(snapshot, self.subfolder)

    def lacks(self, problem: str) -> ClefError:
        """The error for a file that is needed and is not there."""
        if self.offline:
            return self._failure("the hub cannot be reached, and its cache lacks a file that is needed")
        return (
            ClefError(problem) if self.pinned or self.listed else self._failure("the hub has no model files under it")
        )

    def _look_in_cache(self, name: str) -> object:
        """Ask the cache about a file.

        It gives a path if it has the file, a marker if it knows that there is no such file, and otherwise None.
        """
        import huggingface_hub as hub

        return hub.try_to_load_from_cache(self.repo, str(self.subfolder / inner_path(name)), revision=self.revision)

    def _known_to_lack(self, name: str) -> bool:
        """Whether the cache remembers that this commit lacks the file, which saves a request for each optional one."""
        return self.pinned and not isinstance(self._look_in_cache(name), str | None)

    def _ask(self, request: Callable[[], Result]) -> Result | None:
        """The reply to a request; None if there is no such file, or no hub to ask."""
        from huggingface_hub import errors

        try:
            return request()
        except errors.RevisionNotFoundError as error:
            raise ClefError(f"{self.repo} has no revision {show(self.revision)}.{self.advice}") from error
        except errors.GatedRepoError as error:
            raise ClefError(
                f"{self.repo} is gated. Accept its terms on its Hugging Face page, and log in with `hf auth login` "
                f"or by setting HF_TOKEN.{self.advice}"
            ) from error
        except Exception as error:  # the client's own errors, and those of whichever HTTP library it uses
            unanswered = isinstance(error, errors.LocalEntryNotFoundError)
            response = getattr(error.__cause__ if unanswered else error, "response", None)
            status = getattr(response, "status_code", None)
            if status in (401, 403):
                raise self._failure(f"the hub refuses it ({status}); a private model needs `hf auth login`") from error
            if status == 404:
                return None
            # A server error after the first file must not pass for the absence of an adapter or a config.
            if not unanswered or (status and self.pinned):
                raise self._failure(f"the hub did not give it ({status or first_line(error)})") from error
            self.offline = True
            return None

    def _failure(self, reason: str) -> ClefError:
        """The error for a failed download.

        Until a file has come, the name may just as well be a mistyped local path.
        """
        if self.pinned:
            return ClefError(f"cannot download from {self}: {reason}.{self.advice}")
        return ClefError(f"there is no local file or folder {self}, and as a Hugging Face id, {reason}.{self.advice}")


def hub_repo(repo: str, revision: str | None, inside: str = "", advice: str = "") -> HubRepo:
    """A `HubRepo`, once the `hub` extra is known to be installed."""
    purpose = f"there is no local file or folder {repo}.{advice} Reading it as a Hugging Face id"
    require_extra("hub", purpose, "huggingface_hub")
    return HubRepo(repo, revision, PurePosixPath(inside.strip("/")), advice)


_FILE_SUFFIXES = (".safetensors", ".npy", ".npz", ".json", ".gguf", ".bin", ".pt")


Folder = LocalFolder | HubRepo


class Location(NamedTuple):
    """A folder, and the file in it if one was named."""

    folder: Folder
    file: Path | None = None

    def __str__(self) -> str:
        return str(self.file or self.folder)


def resolve(location: PathLike) -> Location:
    """Find a local path, or OWNER/NAME[/FOLDER][/FILE][@REVISION] on the hub.

    A name that could be a local path is one.
    """
    place, name = _parse(location)
    if name is None:
        return place
    if (file := place.folder.get(name)) is None:
        raise place.folder.lacks(f"{place.folder} has no file {name}.{suggest(name, place.folder.names())}")
    return Location(place.folder, file)


def local_place(location: PathLike) -> Location | None:
    """`resolve` for a local path; None for a place on the hub, from which nothing is downloaded."""
    place, _ = _parse(location)
    return place if isinstance(place.folder, LocalFolder) else None


def read_config(folder: Folder, name: str) -> Fields:
    """A JSON file of the folder; empty if there is none."""
    path = folder.get(name)
    return {} if path is None else read_object(path, "a config")


def as_folder(gguf: Path) -> LocalFolder:
    """Treat a GGUF file as a folder with no files in it, since the files beside it are no part of its model."""
    return LocalFolder(gguf)


def _parse(location: PathLike) -> tuple[Location, str | None]:
    """Split a name into its location, and the name of any file that is still to be downloaded from there."""
    text = os.fspath(check_path(location, "a model"))
    if not text:
        raise ClefError("the model's name is empty. Is a shell variable unset?")
    path = Path(os.path.expanduser(text))  # noqa: PTH111 (Path.expanduser raises for an unknown user)
    with os_errors("read", path):
        if path.exists():
            path = path.absolute()  # an lm_head is read later, perhaps from another working folder
            return Location(LocalFolder(path)) if path.is_dir() else Location(LocalFolder(path.parent), path), None
        match = HUB_ID.fullmatch(text) if isinstance(location, str) else None
        if not match or match["repo"].endswith(_FILE_SUFFIXES) or Path(match["owner"]).is_dir():
            neighbours = [str(other) for other in path.parent.iterdir()] if path.parent.is_dir() else []
            raise ClefError(f"there is no file or folder {path}.{suggest(str(path), neighbours)}")
    repo = hub_repo(match["repo"], match["revision"], match["inside"])
    return (Location(repo.parent), repo.name) if repo.name.endswith(_FILE_SUFFIXES) else (Location(repo), None)
