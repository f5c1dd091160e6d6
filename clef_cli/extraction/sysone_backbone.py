"""A saved sysone model's backbone. Prompts, layouts and masks are left to sysone's own modules."""

from collections.abc import Mapping
from typing import Any

import torch
import transformers
from sysone import SystemOneModel, features
from sysone.data import state_text
from sysone.encoding import Encoder
from sysone.questions import parse_question

from clef_cli.checkpoint.folders import Folder, HubRepo
from clef_cli.choices import Dtype
from clef_cli.errors import ClefError, show
from clef_cli.extraction.backbone import Encoded, choose_device, identity, loading
from clef_cli.extraction.prompt import Placed
from clef_cli.extraction.requests import Asked, Request
from clef_cli.files.rows import read_object

_BUILT_IN = ("modernbert", "eurobert", "qwen3", "llama", "mistral", "gemma3_text")
_PRECISIONS = {"float32": "fp32", "bfloat16": "bf16", "float16": "fp16"}


class SysoneBackbone:
    def __init__(self, folder: Folder, device: str | None, dtype: Dtype | None, max_length: int | None) -> None:
        overrides = {"device": str(choose_device(device)), "verbose": False}
        with loading(folder):
            path = folder.download() if isinstance(folder, HubRepo) else folder.path
            _refuse_foreign_code(read_object(path / "config.json", "a config"))
            model = SystemOneModel.load(path, **overrides, **({"precision": _PRECISIONS[dtype]} if dtype else {}))
        self._model, self._max_length = model, min(max_length or model.max_len_, model.max_len_)
        self.settings: Mapping[str, Any] = {
            "the backbone": identity(folder),
            "--dtype": str(model.dtype_),
            "--max-length": self._max_length,
        }

    def encode(self, request: Request) -> Encoded:
        model, state = self._model, state_text(request.state)
        encoder = Encoder(  # anew for each request, as it remembers every text that it has seen
            model.architecture_,
            model.tokenizer_,
            model.prompt_format_,
            model.layout,
            model.max_state_tokens_,
            model.max_option_tokens_,
            self._max_length,
        )
        try:
            questions = [parse_question(asked.question.id, dict(asked.definition)) for asked in request.questions]
            encoded = [encoder.encode(state, question) for question in questions]
        except ValueError as error:
            raise ClefError(f"sysone refuses the request: {error}") from error
        autocast = model.dtype_ if model.plan_.learns and model.dtype_ != torch.float32 else None
        pad = model.tokenizer_.pad_token_id
        vectors = features.extract(model.architecture_, model.backbone_, encoded, pad, model.device_, autocast)

        placed, row = [], 0
        for asked in request.questions:
            placed.append(_place(asked, row))
            row = placed[-1].span[1]
        hidden = torch.cat([part for found in vectors for part in (found.options, found.summary[None])])
        full = any(len(one.input_ids) >= self._max_length for one in encoded)
        truncated = full or len(encoder.tokens(state)) > model.max_state_tokens_
        return Encoded(hidden, {"questions": [one.to_json() for one in placed]}, None, truncated)


def _place(asked: Asked, first: int) -> Placed:
    """A question whose option vectors start at row `first`, with its summary after them."""
    question = asked.question._replace(options=("false", "true")) if asked.question.type == "noul" else asked.question
    summary = first + len(question.options)
    return Placed(question, (summary, summary + 1), [(row, row + 1) for row in range(first, summary)])


def _refuse_foreign_code(config: Mapping[str, Any]) -> None:
    """sysone would import any other architecture by name, and transformers would offer to run a base model's code."""
    if config.get("architecture") not in _BUILT_IN:
        raise ClefError(
            f"the model's architecture {show(config.get('architecture'))} is not one of sysone's own "
            f"({', '.join(_BUILT_IN)}), and clef never runs code that a model names."
        )
    base = {"revision": config["base_model"]["revision"], "trust_remote_code": False}
    transformers.AutoConfig.from_pretrained(config["params"]["model_name"], **base)
    transformers.AutoTokenizer.from_pretrained(config["params"]["model_name"], **base)
