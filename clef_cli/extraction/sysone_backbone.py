"""A saved sysone model's backbone. Prompts, layouts and masks are left to sysone's own modules."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
import transformers
from sysone import SystemOneModel, features
from sysone.data import state_text
from sysone.encoding import Encoder
from sysone.questions import parse_question

from clef_cli.checkpoint import compact_config
from clef_cli.checkpoint.fingerprints import adapter_fingerprint, backbone_fingerprint, config_fingerprint
from clef_cli.checkpoint.folders import LocalFolder
from clef_cli.errors import ClefError, show
from clef_cli.extraction.backbone import BackboneFiles, BackboneOptions, Encoded
from clef_cli.extraction.devices import choose_device
from clef_cli.extraction.libraries import dtype_name, loading, running, to_numpy
from clef_cli.extraction.prompt import PlacedQuestion
from clef_cli.extraction.requests import Request, RequestQuestion
from clef_cli.files.rows import read_object
from clef_cli.schema.provenance import Provenance

_BUILT_IN = ("modernbert", "eurobert", "qwen3", "llama", "mistral", "gemma3_text")
_PRECISIONS = {"float32": "fp32", "bfloat16": "bf16", "float16": "fp16"}


class _Prompts(NamedTuple):
    """sysone has a prompt for each question."""

    encodings: list[Any]
    questions: list[dict[str, Any]]  # as a record holds them
    truncated: bool
    tokens: int


class SysoneBackbone:
    batch_tokens = 0  # sysone batches one request's questions, and its rounding depends on what is in the batch

    def __init__(self, files: BackboneFiles, options: BackboneOptions) -> None:
        overrides = {"device": str(choose_device(options.device)), "verbose": False}
        if options.dtype:
            overrides["precision"] = _PRECISIONS[options.dtype]
        config = read_object(files.weights / compact_config.CONFIG_FILE, "a config")
        with loading(files.name):
            _refuse_foreign_code(config)
            model = SystemOneModel.load(files.weights, **overrides)
        self._model, self._store = model, options.store
        self.max_length: int = min(options.max_length or model.max_len_, model.max_len_)
        self.provenance = Provenance(
            # sysone saves only the layers that it trained. Its config names the commit that has all the others.
            backbone=backbone_fingerprint(LocalFolder(files.weights)) or config_fingerprint(_base_of(config)),
            adapter=adapter_fingerprint(files.adapter) if files.adapter else None,
            tokenizer=config_fingerprint(config["base_model"]),
            dtype=dtype_name(model.dtype_),
            head=files.head,
        )

    def prepare(self, request: Request) -> tuple[_Prompts, int]:
        """Build sysone's prompt for each question of a request, and count their tokens."""
        model, state = self._model, state_text(request.state)
        encoder = Encoder(  # anew for each request, as it remembers every text that it has seen
            model.architecture_,
            model.tokenizer_,
            model.prompt_format_,
            model.layout,
            model.max_state_tokens_,
            model.max_option_tokens_,
            self.max_length,
        )
        try:
            questions = [parse_question(asked.question.id, dict(asked.definition)) for asked in request.questions]
            encodings = [encoder.encode(state, question) for question in questions]
        except ValueError as error:
            raise ClefError(f"sysone refuses the request: {error}") from error
        placed, row = [], 0
        for asked in request.questions:
            placed.append(_place(asked, row))
            row = placed[-1].span[1]
        lengths = [len(encoding.input_ids) for encoding in encodings]
        truncated = max(lengths) >= self.max_length or len(encoder.tokens(state)) > model.max_state_tokens_
        return _Prompts(encodings, [one.to_json() for one in placed], truncated, sum(lengths)), sum(lengths)

    def run(self, prompts: Sequence[_Prompts]) -> list[Encoded]:
        return [self._run(one) for one in prompts]

    def _run(self, prompts: _Prompts) -> Encoded:
        """Run one request's prompts, and stack each question's option vectors and summary."""
        model, pad = self._model, self._model.tokenizer_.pad_token_id
        autocast = model.dtype_ if model.plan_.learns and model.dtype_ != torch.float32 else None
        with running():
            found = features.extract(
                model.architecture_, model.backbone_, prompts.encodings, pad, model.device_, autocast
            )
            vectors = torch.cat([part for one in found for part in (one.options, one.summary[None])])
            hidden = to_numpy(vectors, self._store)
        return Encoded(hidden, prompts.questions, prompts.truncated, usage={"input_tokens": prompts.tokens})


def _place(asked: RequestQuestion, first: int) -> PlacedQuestion:
    """A question whose option vectors start at row `first`, with its summary after them."""
    question = asked.question._replace(options=("false", "true")) if asked.question.type == "noul" else asked.question
    summary = first + len(question.options)
    return PlacedQuestion(
        question, (summary, summary + 1), [(row, row + 1) for row in range(first, summary)], asked.levels
    )


def _base_of(config: Mapping[str, Any]) -> dict[str, Any]:
    """All in a config that shapes the vectors, and nothing that describes only the head."""
    fitted = {key: config["fitted"][key] for key in ("num_layers", "max_state_tokens", "max_option_tokens")}
    return (
        {key: config[key] for key in ("base_model", "prompt_format")}
        | fitted
        | {"layout": config["params"].get("layout")}
    )


def _refuse_foreign_code(config: Mapping[str, Any]) -> None:
    """Refuse a model that would run its own code.

    sysone would import any other architecture by name, and transformers would offer to run a base model's code.
    """
    if config.get("architecture") not in _BUILT_IN:
        raise ClefError(
            f"the model's architecture {show(config.get('architecture'))} is not one of sysone's own "
            f"({', '.join(_BUILT_IN)}), and clef never runs code that a model names."
        )
    base = {"revision": config["base_model"]["revision"], "trust_remote_code": False}
    transformers.AutoConfig.from_pretrained(config["params"]["model_name"], **base)
    transformers.AutoTokenizer.from_pretrained(config["params"]["model_name"], **base)
