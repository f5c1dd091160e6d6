"""A model in GGUF: its two layouts, each mapped back to the release's names, and its file or splits."""

import hashlib
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from clef_cli.checkpoint.architecture import MAX_LAYERS, Temperatures, whole_number
from clef_cli.checkpoint.folders import Folder
from clef_cli.checkpoint.head_file import HeadFile
from clef_cli.checkpoint.joint_config import JointArchitecture
from clef_cli.errors import ClefError, at, option, show, show_all
from clef_cli.files.gguf_file import Gguf, read_gguf
from clef_cli.files.sources import Fields
from clef_cli.files.tensors import BYTE, FileTensor, Tensor, Values
from clef_cli.forward.joint import SCALARS, JointConfig
from clef_cli.schema.fields import is_number

_OLLAMA_PREFIX = "clef."
HEAD_PREFIXES = ("dec.", "decision.", "token_types.", _OLLAMA_PREFIX)

_EPSILON = 1e-5
_SCALES = "decision.scales"
_SCORER_OUT = "residual_scorer.3.weight"
_BUCKETS = {"3_5": "3-5", "6_10": "6-10", "11": "11+"}

# The release's modules and llama.cpp's names for them: outside the layers, and then within one.
_MODULES = {
    "type_embedding": "token_types",
    "residual_scorer.0": "decision.scorer",
    "residual_scorer.3": "decision.scorer_out",
}
_LAYER_MODULES = {
    "attention": "cross_attn",
    "attention.out_proj": "cross_attn_o",
    "multihead_attn": "cross_attn",
    "multihead_attn.out_proj": "cross_attn_o",
    "self_attn": "attn",
    "self_attn.out_proj": "attn_o",
    "query_norm": "cross_attn_norm",
    "norm2": "cross_attn_norm",
    "memory_norm": "cross_attn_norm_kv",
    "norm1": "attn_norm",
    "feedforward_norm": "ffn_norm",
    "norm3": "ffn_norm",
    "feedforward.0": "ffn_up",
    "linear1": "ffn_up",
    "feedforward.3": "ffn_down",
    "linear2": "ffn_down",
}

_SPLIT = re.compile(r"(?P<stem>.*)-(?P<number>[0-9]{5})-of-(?P<count>[0-9]{5})\.gguf", re.DOTALL)
_LM_HEAD_NAMES = ("output.weight", "token_embd.weight")  # llama.cpp's order: a tied model has only the second
_HASHED_BYTES = 1 << 18  # at a time


class GgufLayout(NamedTuple):
    name: str
    tensors: dict[str, Tensor]  # under the release's names; a stray one keeps its own, to be reported
    config: Fields
    temperatures: Temperatures
    has_raw_scalars: bool


@dataclass(frozen=True)
class _Stacked(Tensor):
    """The query, key and value parts of an `in_proj`, each of which may have its own type."""

    parts: tuple[Tensor, ...]

    @property
    def readable(self) -> bool:
        return all(part.readable for part in self.parts)

    def read(self) -> Values:
        return np.concatenate([part.read() for part in self.parts])


@dataclass(frozen=True)
class _Scalar(Tensor):
    """A learnt scalar that was computed from what the file stores."""

    value: float

    def read(self) -> Values:
        return np.array(self.value)  # float64, since rounding a logarithm would move the logits by up to 2e-5


def read_layout(metadata: Fields, stored: Mapping[str, FileTensor]) -> GgufLayout:
    """Map the head's `stored` tensors back to the release's names and config.

    The metadata says whether they are in llama.cpp's layout or in Ollama's.
    """
    architecture = metadata.get("general.architecture")
    decision = metadata.get(f"{architecture}.decision.type")
    if decision is None:
        raise ClefError(
            f"this GGUF, of architecture {show(architecture)}, has no decision head. If it is a Clef backbone, pass "
            f"the head as the model, and this file as {option('lm_head')}."
        )
    if decision != "clef" or architecture not in ("clef", "qwen35"):
        raise ClefError(f"this GGUF is a {show(decision)} model of architecture {show(architecture)}, not Clef.")
    epsilon = metadata.get(f"{architecture}.attention.layer_norm_epsilon", _EPSILON)
    if not is_number(epsilon) or not math.isclose(epsilon, _EPSILON, rel_tol=1e-6):
        raise ClefError(f"its layer_norm_epsilon is {show(epsilon)}, but a Clef head's is {_EPSILON}.")

    temperatures = _temperatures(metadata, f"{architecture}.decision.temperature.")
    if architecture == "clef":
        config = _llama_cpp_config(metadata, stored)
        layout = GgufLayout("GGUF (llama.cpp)", _llama_cpp_tensors(config, stored), config, temperatures, False)
    else:
        config = {field.name: metadata.get(f"qwen35.decision.{field.name}") for field in fields(JointConfig)}
        tensors: dict[str, Tensor] = {name.removeprefix(_OLLAMA_PREFIX): tensor for name, tensor in stored.items()}
        layout = GgufLayout("GGUF (Ollama)", tensors, config, temperatures, True)
    if (weight := layout.tensors.get(_SCORER_OUT)) and len(weight.shape) == 1:  # writers drop a dimension of 1
        layout.tensors[_SCORER_OUT] = replace(weight, shape=(1, *weight.shape))
    return layout


def _llama_cpp_config(metadata: Fields, stored: Mapping[str, FileTensor]) -> dict[str, Any]:
    """The head's config, from llama.cpp's metadata and the shapes of its tensors."""

    def matrix_shape(name: str) -> tuple[int, ...]:
        if name not in stored or len(stored[name].shape) != 2:
            raise ClefError(f"the head has no matrix {name}.")
        return stored[name].shape

    routing_layers = whole_number(metadata, "clef.decision.routing_block_count", 0, MAX_LAYERS)
    layers = whole_number(metadata, "clef.decision.block_count", 0, MAX_LAYERS)
    width, hidden_size = matrix_shape("decision.proj_memory.weight")
    return {
        "hidden_size": hidden_size,
        "width": width,
        "routing_layers": routing_layers,
        "layers": layers,
        "heads": whole_number(metadata, "clef.decision.head_count"),
        "feedforward": matrix_shape("dec.blk.0.ffn_up.weight")[0] if routing_layers + layers else 1,
    }


def _llama_cpp_tensors(config: Fields, stored: Mapping[str, FileTensor]) -> dict[str, Tensor]:
    """llama.cpp's tensors under the release's names, with each attention's three parts stacked again."""
    rest = dict(stored)
    tensors = _raw_scalars(rest.pop(_SCALES)) if _SCALES in rest else {}
    for name in JointArchitecture(config, Temperatures.read()).shapes().keys() - SCALARS:
        sources = _llama_cpp_names(name, config["routing_layers"])
        parts = tuple(rest.pop(source) for source in sources if source in rest)
        if len(parts) < len(sources):
            continue  # it is reported as missing, with all the other faults
        if len({part.shape for part in parts}) > 1:
            raise ClefError(f"the shapes of {', '.join(sources)} differ.")
        dtypes, (rows, *others) = "+".join(dict.fromkeys(part.dtype for part in parts)), parts[0].shape
        tensors[name] = parts[0] if len(parts) == 1 else _Stacked(dtypes, (len(parts) * rows, *others), parts)
    return dict(sorted(tensors.items())) | rest


def _llama_cpp_names(name: str, routing_layers: int) -> list[str]:
    """llama.cpp's names for one of the release's tensors. An `in_proj` becomes three."""
    module, parameter = name.rsplit(".", 1)
    if module.startswith(("evidence_layers.", "layers.")):
        group, index, inner = module.split(".", 2)
        block = int(index) + (routing_layers if group == "layers" else 0)
        module = f"dec.blk.{block}.{_LAYER_MODULES[inner]}"
    elif module.endswith("_projection"):
        module = f"decision.proj_{module.removesuffix('_projection')}"
    else:
        module = _MODULES.get(module, f"decision.{module}")
    if parameter.startswith("in_proj_"):
        return [f"{module}_{part}.{parameter.removeprefix('in_proj_')}" for part in "qkv"]
    return [f"{module}.{parameter}"]


def _raw_scalars(scales: FileTensor) -> dict[str, Tensor]:
    """llama.cpp stores the scales after exp, and the gate after its sigmoid. This undoes both."""
    if scales.shape != (len(SCALARS),) or not scales.readable:
        raise ClefError(f"{_SCALES} must be three floats, found {scales.dtype} {list(scales.shape)}.")
    prior, joint, gate = scales.read().tolist()
    if not (0 <= prior <= 100 and 0 <= joint <= 100 and 0 <= gate <= 1):
        raise ClefError(
            f"{_SCALES} must hold two scales from 0 to 100 and a gate from 0 to 1, not {[prior, joint, gate]}."
        )

    def log(value: float) -> float:
        return math.log(max(value, 1e-45))  # about the least float32, in place of 0

    raw = log(prior), log(joint), log(gate) - log(1 - gate)
    return {name: _Scalar(scales.dtype, (), value) for name, value in zip(SCALARS, raw, strict=True)}


def _temperatures(metadata: Fields, prefix: str) -> Temperatures:
    """The model's own temperatures, from the metadata keys that start with `prefix`."""
    by_type = {}
    by_options: dict[str, dict[str, Any]] = {}
    for key in filter(lambda key: key.startswith(prefix), metadata):
        question_type, _, bucket = key.removeprefix(prefix).partition(".")
        if bucket:
            by_options.setdefault(question_type, {})[_BUCKETS.get(bucket, bucket)] = metadata[key]
        else:
            by_type[question_type] = metadata[key]
    return Temperatures.read(by_type, by_options)


class GgufHead(HeadFile):
    """A head inside a GGUF model."""

    def __init__(self, path: Path, folder: Folder) -> None:
        gguf = open_gguf(path, folder)
        self.path = path
        self._stored = {name: tensor for name, tensor in gguf.tensors.items() if name.startswith(HEAD_PREFIXES)}
        with at(str(path)):
            found = read_layout(gguf.metadata, self._stored)
        self.layout, self.tensors, self.config, self.temperatures, self.has_raw_scalars = found
        self.n_bytes = sum(tensor.stored.n_bytes for tensor in self._stored.values())
        self.has_backbone = bool(gguf.tensors.keys() - self._stored.keys() - set(_LM_HEAD_NAMES))
        self.table = gguf_lm_head(gguf)

    def sha256(self) -> str:
        """Hash the head's tensors alone, so that neither the backbone nor a split of the file changes the result."""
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


def gguf_lm_head(gguf: Gguf) -> tuple[str, FileTensor] | None:
    """The name and tensor of a GGUF's lm_head; None if it has none."""
    name = next((name for name in _LM_HEAD_NAMES if name in gguf.tensors), None)
    if name is None:
        return None
    table = gguf.tensors[name]
    if (scale := name.replace("weight", "scale")) in gguf.tensors:
        # The scale is not applied, so the tensor is marked as unreadable bytes, which `LmHead` refuses.
        table = FileTensor(f"{table.dtype} with {scale}", table.shape, replace(table.stored, dtype=BYTE))
    return name, table


def _first_split(name: str) -> str:
    """The name of the first split of the model that a file belongs to."""
    return _SPLIT.sub(r"\g<stem>-00001-of-\g<count>.gguf", name)
