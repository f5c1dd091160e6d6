"""The lm_head: finding it among a model's files, checking that it fits the head, and reading the needed rows."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from clef_cli.checkpoint.architecture import Architecture
from clef_cli.checkpoint.backbone_files import BACKBONE_CONFIG, QUANTISATION_PARTS, WHOLE_FILE, read_index
from clef_cli.checkpoint.folders import Folder, read_config, resolve
from clef_cli.checkpoint.gguf_model import gguf_lm_head, only_gguf, open_gguf
from clef_cli.errors import ClefError, at, option, show, show_all
from clef_cli.files.arrays import open_matrices
from clef_cli.files.gguf_file import is_gguf
from clef_cli.files.sources import Fields, PathLike
from clef_cli.files.tensors import FileTensor, StoredArray, all_finite, list_tensors
from clef_cli.forward.inputs import Floats, Ints

_ROWS_AT_ONCE = 256

MLX_PARTS = ("weight", "scales", "biases")

_BITS = (2, 3, 4, 5, 6, 8)

LM_HEAD_FILES = ("lm_head.safetensors", "tables/lm_head.safetensors", "head/lm_head.safetensors")
TIED_NAME = "embed_tokens.weight"

_MODULES = ("lm_head", "thinker.lm_head", "language_model.lm_head")
_SUFFIXES = (".weight", ".qweight", ".weight_packed")


@dataclass(frozen=True, eq=False)
class LmHead:
    """A backbone's output embeddings. The mean of an option's rows is its lexical vector."""

    name: str | None  # of the tensor; an .npy file has none
    tensor: FileTensor  # [vocabulary, H]

    def __post_init__(self) -> None:
        if not self.tensor.readable:
            raise ClefError(f"the lm_head {self} is quantised ({self.tensor.dtype}). {lm_head_advice()}")
        if len(self.tensor.shape) != 2 or not self.tensor.size:
            raise ClefError(f"the lm_head {self} has shape {list(self.tensor.shape)}, not [vocabulary, hidden_size].")

    def __str__(self) -> str:
        return f"{self.name} in {self.path}" if self.name else str(self.path)

    def __len__(self) -> int:
        return self.tensor.shape[0]

    @property
    def path(self) -> Path:
        return self.tensor.stored.path

    def check_fit(self, architecture: Architecture) -> None:
        """Refuse an lm_head that this head has no use for, or that has another width."""
        if not architecture.reads_tokens:
            raise ClefError(f"a {architecture.family} head uses no lm_head; leave out {option('lm_head')}.")
        if (width := self.tensor.shape[1]) != (hidden_size := architecture.hidden_size):
            raise ClefError(
                f"the lm_head {self} is {width} wide, but the head's hidden size is {hidden_size}. "
                f"Pass {option('lm_head')} with the lm_head of this head's backbone."
            )

    def means(self, token_ids: Ints, spans: Ints) -> Floats:
        """The mean row [O, H] of the tokens in each span. The ids are within the lm_head."""
        means = np.zeros((len(spans), self.tensor.shape[1]), np.float32)
        pieces = [
            (mean, end - start, token_ids[first : min(end, first + _ROWS_AT_ONCE)])
            for mean, (start, end) in zip(means, spans.tolist(), strict=True)
            for first in range(start, end, _ROWS_AT_ONCE)
        ]
        for (mean, length, ids), rows in zip(pieces, self.tensor.gather(ids for *_, ids in pieces), strict=True):
            if not all_finite(rows):
                raise ClefError(f"row {ids[~np.isfinite(rows).all(1)][0]} of the lm_head {self} holds NaN or inf.")
            mean += np.full(len(ids), 1 / length, np.float32) @ rows
        return means


def lm_head_advice() -> str:
    """The advice that ends each error about an lm_head that cannot be read."""
    return f"Pass {option('lm_head')} with the unquantised model, or a float .npy or .safetensors file of the lm_head."


@dataclass(frozen=True)
class AffineTensor(FileTensor):
    """A matrix as MLX quantises it, where value = q * scale + bias.

    A row's integers q form one little-endian stream of bits, so one may straddle two bytes.
    """

    bits: int
    scales: FileTensor  # [rows, groups], like the biases
    biases: FileTensor

    @property
    def readable(self) -> bool:
        return True

    def read(self) -> Floats:
        return next(self.gather([np.arange(self.shape[0])]))

    def gather(self, batches: Iterable[Ints]) -> Iterator[Floats]:
        """For each batch of row numbers, unpack and dequantise those rows."""
        batches, packed = list(batches), self.stored.map().reshape(self.shape[0], -1)
        byte, shift = np.divmod(np.arange(self.shape[1]) * self.bits, 8)
        for ids, scales, biases in zip(batches, self.scales.gather(batches), self.biases.gather(batches), strict=True):
            rows = packed[ids].astype(np.uint16)
            rows[:, :-1] |= rows[:, 1:] << 8  # each byte, with the next one above it
            q = (rows[:, byte] >> shift.astype(np.uint16)) & (2**self.bits - 1)
            with np.errstate(all="ignore"):  # callers check for NaN and inf
                values = q.reshape(*scales.shape, -1) * scales[..., None] + biases[..., None]
            yield values.reshape(len(ids), -1)


def affine_tensor(module: str, parts: Mapping[str, FileTensor], config: Fields) -> AffineTensor:
    """Check a module's MLX tensors against the backbone's config, and join them into one quantised matrix."""

    def refusal(problem: str) -> ClefError:
        return ClefError(f"the lm_head {module} is quantised as by MLX, but {problem}. {lm_head_advice()}")

    settings = config.get("quantization")
    if not isinstance(settings, dict):
        raise refusal("there is no config.json with 'quantization' beside it")
    if isinstance(own := settings.get(module), dict):
        settings = settings | {"mode": "affine"} | own  # in MLX, a module doesn't inherit the model's mode
    if (mode := settings.get("mode", "affine")) != "affine":
        raise refusal(f"in the mode {show(mode)}, and clef reads only 'affine'")
    bits, group_size = settings.get("bits"), settings.get("group_size")
    if type(bits) is not int or bits not in _BITS or type(group_size) is not int:
        raise refusal(f"its bits are {show(bits)} and its group_size is {show(group_size)}")
    if "biases" not in parts:
        raise refusal("it has no biases")
    weight, scales, biases = (parts[name] for name in MLX_PARTS)
    if weight.dtype != "U32" or not (scales.readable and biases.readable):
        raise refusal(f"its parts are {weight.dtype}, {scales.dtype} and {biases.dtype}, not U32 and two of floats")
    shape = (scales.shape[0], scales.shape[1] * group_size) if len(scales.shape) == 2 else (0, 0)
    if biases.shape != scales.shape or weight.shape != (shape[0], shape[1] * bits / 32):
        raise refusal(f"the shapes of its parts don't fit {bits} bits in groups of {group_size}")
    return AffineTensor(f"MLX {bits}-bit", shape, weight.stored, bits, scales, biases)


def open_lm_head(location: PathLike) -> LmHead:
    """The lm_head that the user names: an .npy, a safetensors file, a GGUF, or a whole model."""
    folder, file = place = resolve(location)
    if file is None and (table := find_lm_head(folder)):
        return table
    if file := file or only_gguf(folder):
        if file.suffix in (".npy", ".npz"):
            return _from_array(file)
        if is_gguf(file):
            if (found := gguf_lm_head(open_gguf(file, folder))) is None:
                raise ClefError(f"{file} has no output.weight or token_embd.weight. {lm_head_advice()}")
            return LmHead(*found)
        if table := _from_file(file, folder):
            return table
    raise folder.lacks(
        f"{place} has no lm_head.weight, nor an {TIED_NAME} with a {BACKBONE_CONFIG} that says "
        f"tie_word_embeddings. {lm_head_advice()}"
    )


def find_lm_head(folder: Folder) -> LmHead | None:
    """The lm_head among a model's files. From the hub, only the shard that holds it is downloaded."""
    if own := next(filter(None, map(folder.get, LM_HEAD_FILES)), None):
        return _from_file(own, folder)
    if (shards := read_index(folder)) is None:
        whole = folder.get(WHOLE_FILE)
        return None if whole is None else _from_file(whole, folder)

    def from_shard(name: str) -> FileTensor:
        if (shard := folder.get(shards[name])) is None:
            raise folder.lacks(f"{name} is in the shard {show(shards[name])}, which is missing. {lm_head_advice()}")
        if (tensor := list_tensors(shard).get(name)) is None:
            raise ClefError(f"the index puts {name} in {shard.name}, but it is not there.")
        return tensor

    with at(str(folder)):
        name = _lm_head_name(shards, folder)
        return None if name is None else _open_weight(name, shards, from_shard, folder)


def _from_array(path: Path) -> LmHead:
    """The lm_head in an .npy file."""
    source = open_matrices(path, ("lm_head",))["lm_head"].source
    if not isinstance(source, StoredArray):
        raise ClefError(f"{path} is an archive, so single rows cannot be read. Save the lm_head with numpy.save.")
    dtype = f"F{8 * source.dtype.itemsize}" if source.dtype.kind == "f" else "BF16"
    return LmHead(None, FileTensor(dtype, source.shape, source))


def _from_file(path: Path, folder: Folder) -> LmHead | None:
    """The lm_head in one safetensors file; None if it has none."""
    tensors = list_tensors(path)
    with at(str(path)):
        name = _lm_head_name(tensors, folder)
        if name is None and len(tensors) == 1 and not _ending(tensors, TIED_NAME) and "-of-" not in path.name:
            [name] = tensors  # a file made for the lm_head alone may call it anything
        return None if name is None else _open_weight(name, tensors, tensors.__getitem__, folder)


def _lm_head_name(names: Collection[str], folder: Folder) -> str | None:
    """The name of the lm_head's weight, or of the embeddings if those are tied to it.

    The name is found even if a quantisation has replaced that tensor with others.
    """
    modules = {name.removesuffix(suffix) for name in names for suffix in _SUFFIXES if name.endswith(suffix)}
    candidates = [module for module in _MODULES if module in modules][:1] or _ending(modules, "lm_head")
    if not candidates and (embeddings := _ending(modules, "embed_tokens")) and _is_tied(folder):
        candidates = [module for module in embeddings if module.startswith("thinker.")] or embeddings
    if len(candidates) > 1:
        raise ClefError(f"several modules could be the lm_head: {show_all(candidates)}. {lm_head_advice()}")
    if candidates:
        return f"{candidates[0]}.weight"
    return "weight" if "weight" in names and any(part in names for part in QUANTISATION_PARTS) else None


def _open_weight(name: str, names: Collection[str], tensor: Callable[[str], FileTensor], folder: Folder) -> LmHead:
    """Open the weight `name` as an lm_head, as plain floats or as MLX's quantisation. Any other is refused."""
    prefix = name.removesuffix("weight")
    companions = [part for part in QUANTISATION_PARTS if prefix + part in names]
    if companions == ["scales"] and name in names:
        parts = {part: tensor(prefix + part) for part in MLX_PARTS if prefix + part in names}
        return LmHead(name, affine_tensor(prefix.rstrip(".") or "lm_head", parts, read_config(folder, BACKBONE_CONFIG)))
    if companions:
        raise ClefError(
            f"the lm_head is quantised in a way that clef does not read (it comes with {prefix}{companions[-1]}, as in "
            f"FP8, NVFP4, GPTQ, AWQ or bitsandbytes). {lm_head_advice()}"
        )
    return LmHead(name, tensor(name))


def _ending(names: Iterable[str], suffix: str) -> list[str]:
    """The names whose last dotted parts are `suffix`."""
    return sorted(name for name in names if name == suffix or name.endswith(f".{suffix}"))


def _is_tied(folder: Folder) -> bool:
    """The backbone's `tie_word_embeddings`. A value at the top of its config wins over one in a nested config."""
    config = read_config(folder, BACKBONE_CONFIG)
    for part in ("thinker_config", "text_config"):
        if "tie_word_embeddings" not in config and isinstance(config.get(part), dict):
            config = config[part]
    return config.get("tie_word_embeddings") is True
