"""A Clef backbone: Clef's prompt, run through a causal language model."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import tokenizers
import torch
import transformers
from numpy.typing import NDArray
from torch.nn.utils.rnn import pad_sequence

from clef_cli.checkpoint.fingerprints import adapter_fingerprint, backbone_fingerprint, tokenizer_fingerprint
from clef_cli.checkpoint.folders import LocalFolder
from clef_cli.errors import ClefError
from clef_cli.extraction.backbone import BackboneFiles, BackboneOptions, Encoded
from clef_cli.extraction.devices import choose_device
from clef_cli.extraction.language_model import OMNI, QWEN4, LanguageModel
from clef_cli.extraction.libraries import dtype_name, loading, running, to_numpy
from clef_cli.extraction.prompt import Prompt, Tokenise, build_prompt
from clef_cli.extraction.requests import Request
from clef_cli.schema.provenance import Provenance

TOKENIZER_FILE = "tokenizer.json"

_REMEMBERED_CHARACTERS = 2_000  # the schema's pieces repeat in every request

_MAX_LENGTH, _OMNI_MAX_LENGTH = 16_384, 64_000  # the releases' own defaults
_ACCELERATOR_BATCH_TOKENS = 8_192  # on the CPU, one prompt already keeps every core busy


def load_tokenizer(folder: Path) -> Tokenise:
    """tokenizer.json as it is written, if there is one.

    `AutoTokenizer` would replace its rule for splitting words with that of the model's family, and which rule that
    is depends on the version of transformers. Clef was trained with the file's.
    """
    if (folder / TOKENIZER_FILE).is_file():
        tokenizer = tokenizers.Tokenizer.from_file(str(folder / TOKENIZER_FILE))
    else:
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False).backend_tokenizer
    tokenizer.no_truncation()  # a trainer may have saved the file with its own padding and length
    tokenizer.no_padding()

    def tokenise(text: str) -> list[int]:
        return list(tokenizer.encode(text, add_special_tokens=False).ids)

    if not tokenise("state"):
        raise ClefError(f"{folder} has no {TOKENIZER_FILE}.")
    remembered = lru_cache(maxsize=1 << 14)(tokenise)
    return lambda text: remembered(text) if len(text) <= _REMEMBERED_CHARACTERS else tokenise(text)


class ClefBackbone:
    def __init__(self, files: BackboneFiles, options: BackboneOptions) -> None:
        device, self._store = choose_device(options.device), options.store
        with loading(f"the tokenizer of {files.name}"):
            self._tokenise = load_tokenizer(files.tokenizer)
        self._model = LanguageModel(files, device, options.dtype)
        self._lexical = lru_cache(maxsize=16)(self._mean_rows)

        own_length = _OMNI_MAX_LENGTH if self._model.model_type == OMNI else _MAX_LENGTH
        self.max_length = options.max_length or max(own_length, files.trained_length or 0)
        # Once Qwen4's sparse attention drops tokens, padding moves logits by 0.01, far more than rounding does.
        default_batch = 0 if device.type == "cpu" or self._model.model_type == QWEN4 else _ACCELERATOR_BATCH_TOKENS
        self.batch_tokens = default_batch if options.batch_tokens is None else options.batch_tokens
        self.provenance = Provenance(
            backbone=backbone_fingerprint(LocalFolder(files.weights)),
            adapter=adapter_fingerprint(files.adapter) if files.adapter else None,
            tokenizer=tokenizer_fingerprint(LocalFolder(files.tokenizer)),
            dtype=dtype_name(self._model.dtype),
            head=files.head,
        )

    def prepare(self, request: Request) -> tuple[Prompt, int]:
        """A request's prompt, and its number of tokens."""
        prompt = build_prompt(request, self._tokenise, self.max_length)
        if (highest := max(prompt.input_ids)) >= len(self._model.lm_head_weight):
            raise ClefError(f"the tokenizer gives the id {highest}, which the backbone lacks. Is it this backbone's?")
        return prompt, len(prompt.input_ids)

    def run(self, prompts: Sequence[Prompt]) -> list[Encoded]:
        """Run a batch of prompts. Padding goes at the end, where a causal model's earlier tokens cannot see it."""
        with running():
            ids = [torch.tensor(prompt.input_ids) for prompt in prompts]
            mask = [torch.ones_like(one) for one in ids]
            batch = self._model(pad_sequence(ids, batch_first=True), pad_sequence(mask, batch_first=True))
            return [
                Encoded(
                    to_numpy(states[: len(prompt.input_ids)], self._store),
                    prompt.questions,
                    prompt.truncated,
                    self._lexical(prompt.option_tokens),
                    prompt.input_ids,
                )
                for prompt, states in zip(prompts, batch, strict=True)
            ]

    def _mean_rows(self, option_tokens: tuple[tuple[int, ...], ...]) -> NDArray[Any]:
        """Each option's mean row of the lm_head: [O, H]."""
        means = [self._model.lm_head_weight[list(ids)].cpu().double().mean(0) for ids in option_tokens]
        return torch.stack(means).float().numpy()
