"""Fingerprints of a model's parts. They depend on content alone, so they survive copying, and they are cheap.

Weights are sampled: training, merging an adapter and quantising each change a tensor throughout, so a few
pieces of every tensor tell models apart without reading gigabytes.
"""

import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from pathlib import Path

from clef_cli.checkpoint.backbone_files import BACKBONE_CONFIG, TOKENIZER_FILES, tensors_on_disk
from clef_cli.checkpoint.fine_tunes import ADAPTER_CONFIG, ADAPTER_WEIGHTS
from clef_cli.checkpoint.folders import Folder
from clef_cli.errors import os_errors
from clef_cli.files.rows import read_object
from clef_cli.files.sources import Fields
from clef_cli.files.tensors import FileTensor, list_tensors
from clef_cli.schema.provenance import fingerprint

_PIECES = 4  # of each tensor, evenly spaced
_PIECE_BYTES = 1024
_ADAPTER_NOTES = ("base_model_name_or_path", "revision", "peft_version")  # they don't change what an adapter does


def backbone_fingerprint(folder: Folder) -> str | None:
    """Hash a backbone's config and weights, however they are sharded. None unless all the weights are on disk."""
    if (tensors := tensors_on_disk(folder)) is None:
        return None
    config = folder.get(BACKBONE_CONFIG)
    return _fingerprint(chain([_text(config)] if config else [], _samples(tensors)))


def adapter_fingerprint(adapter: Path) -> str:
    """Hash an adapter's weights, and those of its settings that change what it does."""
    config = read_object(adapter / ADAPTER_CONFIG, "a config")
    settings = config_fingerprint({key: value for key, value in config.items() if key not in _ADAPTER_NOTES})
    return _fingerprint(chain([settings.encode()], _samples(list_tensors(adapter / ADAPTER_WEIGHTS))))


def tokenizer_fingerprint(folder: Folder) -> str | None:
    """Hash tokenizer.json, or else the older files that it replaced."""
    whole, *older = TOKENIZER_FILES
    paths = list(filter(None, map(folder.get, [whole] if folder.has(whole) else older)))
    return _fingerprint(map(_text, paths)) if paths else None


def config_fingerprint(config: Fields) -> str:
    """Hash a config, whatever the order of its keys."""
    return _fingerprint([json.dumps(config, sort_keys=True).encode()])


def _samples(tensors: Mapping[str, FileTensor]) -> Iterator[bytes]:
    """The bytes to hash for some tensors: each one's name, type and shape, and a few pieces of its values."""
    for name, tensor in sorted(tensors.items()):
        yield f"{name} {tensor.dtype} {tensor.shape}".encode()
        step = max(_PIECE_BYTES, -(-tensor.stored.n_bytes // _PIECES))
        yield from map(bytes, tensor.stored.pieces(_PIECE_BYTES, range(0, tensor.stored.n_bytes, step)))


def _text(path: Path) -> bytes:
    """A text file's bytes, with Unix line ends."""
    with os_errors("read", path):
        return path.read_bytes().replace(b"\r\n", b"\n")  # git may change line ends


def _fingerprint(pieces: Iterable[bytes]) -> str:
    digest = hashlib.sha256()
    for piece in pieces:
        digest.update(piece)
    return fingerprint(digest.hexdigest())
