"""The config and the tensors of Clef's joint schema head."""

from dataclasses import asdict, fields
from typing import Any

from clef_cli.checkpoint.architecture import MAX_LAYERS, Architecture, Shapes, Temperatures, whole_number
from clef_cli.errors import ClefError, show_all
from clef_cli.files.sources import Fields
from clef_cli.forward.joint import SCALARS, JointConfig, JointHead, effective_scalars
from clef_cli.forward.layers import Tensors
from clef_cli.schema.questions import RELEASE_TYPES

HEAD_FILE = "joint_head.safetensors"
CONFIG_FILE = "joint_head_config.json"
RELEASES = {
    "19cdcec8c81dc9212be320fff47462ab342fbc1278be4368fb3da71241cf5ba0": "Cloudflare/clef-flash",
    "a010ac04f078e699988e4049cbea5e62c962393f59fec366640b64e8d69a4953": "Cloudflare/clef",
}


class JointArchitecture(Architecture):
    family = "clef"
    reads_tokens = True
    type_names = RELEASE_TYPES

    def __init__(self, config: Fields, temperatures: Temperatures) -> None:
        keys = [field.name for field in fields(JointConfig)]
        if unknown := [key for key in config if key not in (*keys, "dropout")]:
            raise ClefError(f"unknown config keys: {show_all(unknown)}. A head's config has {', '.join(keys)}.")
        if missing := [key for key in keys if key not in config]:
            raise ClefError(f"missing config keys: {show_all(missing)}.")
        self.config = JointConfig(
            *(
                whole_number(config, key, 0, MAX_LAYERS) if "layers" in key else whole_number(config, key)
                for key in keys
            )
        )
        self.hidden_size = self.config.hidden_size
        self.temperatures = temperatures
        if self.config.width % self.config.heads:
            raise ClefError(f"'heads' ({self.config.heads}) must divide 'width' ({self.config.width}).")

    def describe(self) -> dict[str, Any]:
        return asdict(self.config) | (self.temperatures.describe() if any(self.temperatures) else {})

    def shapes(self) -> Shapes:
        width, feedforward, shapes = self.config.width, self.config.feedforward, Shapes()
        shapes.norm("hidden_norm", self.hidden_size)
        for name in ("memory", "question", "option_question", "global", "option_context", "option_lexical"):
            shapes[f"{name}_projection.weight"] = (width, self.hidden_size)
        shapes["type_embedding.weight"] = (len(self.type_names), width)
        for layer in (f"evidence_layers.{i}" for i in range(self.config.routing_layers)):
            for name in ("query_norm", "memory_norm", "feedforward_norm"):
                shapes.norm(f"{layer}.{name}", width)
            shapes.attention(f"{layer}.attention", width)
            shapes.linear(f"{layer}.feedforward.0", width, feedforward)
            shapes.linear(f"{layer}.feedforward.3", feedforward, width)
        for layer in (f"layers.{i}" for i in range(self.config.layers)):
            for name in ("norm1", "norm2", "norm3"):
                shapes.norm(f"{layer}.{name}", width)
            shapes.attention(f"{layer}.self_attn", width)
            shapes.attention(f"{layer}.multihead_attn", width)
            shapes.linear(f"{layer}.linear1", width, feedforward)
            shapes.linear(f"{layer}.linear2", feedforward, width)
        for name in ("option_summary_norm", "field_norm", "option_norm"):
            shapes.norm(name, width)
        shapes.linear("residual_scorer.0", 4 * width, width)
        shapes.linear("residual_scorer.3", width, 1)
        shapes.update(dict.fromkeys(SCALARS, ()))
        return shapes

    def build(self, tensors: Tensors) -> JointHead:
        return JointHead(self.config, tensors)

    def scalars(self, tensors: Tensors) -> dict[str, float]:
        return effective_scalars(tensors) if tensors.keys() >= set(SCALARS) else {}
