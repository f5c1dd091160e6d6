"""The config and the tensors of sysone's compact head."""

from dataclasses import asdict
from typing import Any

from clef_cli.checkpoint.architecture import MAX_LAYERS, Architecture, Shapes, Temperatures, whole_number
from clef_cli.errors import ClefError, show
from clef_cli.files.sources import Fields
from clef_cli.forward.compact import CompactConfig, CompactHead
from clef_cli.forward.layers import Tensors
from clef_cli.schema.fields import mapping
from clef_cli.schema.questions import TYPES

HEAD_FILE = "head.safetensors"
CONFIG_FILE = "config.json"
FORMAT = "sysone"


class CompactArchitecture(Architecture):
    family = FORMAT
    reads_tokens = False

    def __init__(self, config: Fields) -> None:
        fitted, params = (mapping(config.get(key), f"'{key}'") for key in ("fitted", "params"))
        self.hidden_size = whole_number(fitted, "hidden_size")
        self.config = CompactConfig(
            self.hidden_size, whole_number(fitted, "head_dim"), whole_number(params, "head_layers", 0, MAX_LAYERS)
        )
        names = config.get("type_names")
        if not isinstance(names, list) or sorted(map(str, names)) != sorted(TYPES):
            raise ClefError(f"'type_names' must list choice, score and noul, found {show(names)}.")
        self.type_names = tuple(names)
        self.temperatures = Temperatures.read(config.get("temperatures"), config.get("temperatures_by_options"))

    def describe(self) -> dict[str, Any]:
        derived = {"heads": self.config.heads, "type_names": list(self.type_names)}
        return asdict(self.config) | derived | self.temperatures.describe()

    def shapes(self) -> Shapes:
        width, shapes = self.config.head_dim, Shapes()
        shapes.linear("input_proj", self.hidden_size, width)
        shapes["type_embedding.weight"] = (len(self.type_names), width)
        shapes.norm("input_norm", width)
        for block in (f"blocks.layers.{i}" for i in range(self.config.head_layers)):
            shapes.norm(f"{block}.norm1", width)
            shapes.norm(f"{block}.norm2", width)
            shapes.attention(f"{block}.self_attn", width)
            shapes.linear(f"{block}.linear1", width, 4 * width)
            shapes.linear(f"{block}.linear2", 4 * width, width)
        shapes.norm("final_norm", width)
        shapes.linear("summary_proj", width, width)
        shapes.linear("option_proj", width, width)
        return shapes

    def build(self, tensors: Tensors) -> CompactHead:
        return CompactHead(self.config, tensors)
