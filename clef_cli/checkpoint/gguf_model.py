"""A model in GGUF: choosing its file, joining its splits, and telling its head from its table and its backbone."""

import hashlib
import re
from dataclasses import replace
from pathlib import Path

from clef_cli.checkpoint.folders import Folder
from clef_cli.checkpoint.gguf_layouts import HEAD_PREFIXES, read_layout
from clef_cli.checkpoint.heads import HeadFile
from clef_cli.errors import ClefError, at, show, show_all
from clef_cli.files.gguf_file import Gguf, read_gguf
from clef_cli.files.stored import BYTE
from clef_cli.files.tensors import FileTensor

_SPLIT = re.compile(r"(?P<stem>.*)-(?P<number>[0-9]{5})-of-(?P<count>[0-9]{5})\.gguf", re.DOTALL)
_TABLE_NAMES = ("output.weight", "token_embd.weight")  # llama.cpp's order: a tied model has only the second
_HASHED_BYTES = 1 << 18  # at a time


class GgufHead(HeadFile):
    def __init__(self, path: Path, folder: Folder) -> None:
        gguf = open_gguf(path, folder)
        self.path = path
        self._stored = {name: tensor for name, tensor in gguf.tensors.items() if name.startswith(HEAD_PREFIXES)}
        with at(str(path)):
            found = read_layout(gguf.metadata, self._stored)
        self.layout, self.tensors, self.config, self.temperatures, self.has_raw_scalars = found
        self.n_bytes = sum(tensor.stored.n_bytes for tensor in self._stored.values())
        self.has_backbone = bool(gguf.tensors.keys() - self._stored.keys() - set(_TABLE_NAMES))
        self.table = gguf_table(gguf)

    def sha256(self) -> str:
        """Of the head's tensors alone, so it is the same beside any backbone, however the file is split."""
        digest = hashlib.sha256()
        for name, tensor in sorted(self._stored.items()):
            digest.update(f"{name} {tensor.dtype} {tensor.shape}".encode())
            for piece in tensor.stored.pieces(_HASHED_BYTES):
                digest.update(piece.data)
        return digest.hexdigest()


def only_gguf(folder: Folder) -> Path | None:
    """The GGUF model of a folder that has one. Vision projectors and later splits are not models."""
    names = [name for name in folder.names() if name.endswith(".gguf") and "mmproj" not in name]
    models = list({_first_split(name): name for name in reversed(names)}.values())
    if len(models) > 1:
        raise ClefError(f"{folder} holds several GGUF models: {show_all(sorted(models))}. Pass one of these files.")
    return folder.get(models[0]) if models else None


def open_gguf(path: Path, folder: Folder) -> Gguf:
    """A whole model, given its file or any of its splits."""
    given = read_gguf(path)
    if (count := given.metadata.get("split.count", 1)) in (0, 1):
        return given
    if (name := _SPLIT.fullmatch(path.name)) is None or int(name["count"]) != count:
        raise ClefError(
            f"{path} is one of {show(count)} splits, and the others are found by their names, such as "
            "NAME-00001-of-00003.gguf. Give them back their names, or join them with llama-gguf-split."
        )
    splits = []
    for number in range(count):
        wanted = f"{name['stem']}-{number + 1:05}-of-{count:05}.gguf"
        if (file := folder.get(wanted)) is None:
            raise folder.lacks(f"{path} is one of {count} splits, and {wanted} is not beside it.")
        splits.append(given if file.name == path.name else read_gguf(file))
        if splits[-1].metadata.get("split.no") != number:
            raise ClefError(f"{file} is not split {number + 1} of this model.")
    tensors = {name: tensor for split in splits for name, tensor in split.tensors.items()}
    n_tensors = sum(len(split.tensors) for split in splits)
    if not len(tensors) == n_tensors == splits[0].metadata.get("split.tensors.count", n_tensors):
        raise ClefError(f"the splits of {path} are not of one model: tensors are missing or repeated.")
    return Gguf(splits[0].metadata, tensors)


def gguf_table(gguf: Gguf) -> tuple[str, FileTensor] | None:
    name = next((name for name in _TABLE_NAMES if name in gguf.tensors), None)
    if name is None:
        return None
    table = gguf.tensors[name]
    if (scale := name.replace("weight", "scale")) in gguf.tensors:  # without it the values would be wrong
        table = FileTensor(f"{table.dtype} with {scale}", table.shape, replace(table.stored, dtype=BYTE))
    return name, table


def _first_split(name: str) -> str:
    return _SPLIT.sub(r"\g<stem>-00001-of-\g<count>.gguf", name)
