"""A Clef backbone, or any causal language model that transformers has built in."""

from collections.abc import Mapping
from functools import lru_cache, partial
from typing import Any

import torch
import transformers

from clef_cli.checkpoint.folders import Folder, HubRepo
from clef_cli.choices import Dtype
from clef_cli.errors import ClefError, count, show_all
from clef_cli.extraction.backbone import Encoded, choose_device, identity, loading
from clef_cli.extraction.prompt import build_prompt
from clef_cli.extraction.requests import Request

_REMEMBERED_CHARACTERS = 2_000  # the schema's pieces repeat in every request


class ClefBackbone:
    def __init__(self, folder: Folder, device: str | None, dtype: Dtype | None, max_length: int) -> None:
        self._device, self._max_length = choose_device(device), max_length
        where: dict[str, Any] = {"pretrained_model_name_or_path": str(folder), "trust_remote_code": False}
        if isinstance(folder, HubRepo):
            where["revision"] = folder.revision
        with loading(folder):
            config = transformers.AutoConfig.from_pretrained(**where)
            self._tokenizer = transformers.AutoTokenizer.from_pretrained(**where)
            # The release loads its backbone with the vision tower, and then runs only the language model.
            multimodal = type(config) in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING
            loader: Any = transformers.AutoModelForImageTextToText if multimodal else transformers.AutoModelForCausalLM
            model, report = loader.from_pretrained(
                **where, dtype=dtype or "auto", use_safetensors=True, output_loading_info=True
            )
            if missing := sorted(name for name in report["missing_keys"] if "visual." not in name):
                raise ClefError(f"{folder} lacks {count(len(missing), 'tensor')} of its backbone: {show_all(missing)}.")
            text_model: Any = getattr(model.base_model, "language_model", model.base_model)
            self._text_model = text_model.to(self._device).eval()
            self._table = model.get_output_embeddings().weight.detach()
        self.hidden_size = int(self._table.shape[1])
        self._remembered = lru_cache(maxsize=1 << 14)(self._tokenise)
        self.settings: Mapping[str, Any] = {
            "the backbone": identity(folder),
            "--dtype": str(model.dtype),
            "--max-length": max_length,
        }
        if not self._tokenise("state"):
            raise ClefError(f"{folder} has no tokenizer files.")

    @torch.inference_mode()
    def encode(self, request: Request) -> Encoded:
        prompt = build_prompt(request, self._tokens, self._max_length)
        ids = torch.tensor([prompt.input_ids], device=self._device)
        try:
            hidden = self._text_model(input_ids=ids, attention_mask=torch.ones_like(ids), use_cache=False)
        except (torch.OutOfMemoryError, IndexError) as error:
            problem = "runs out of memory on" if isinstance(error, torch.OutOfMemoryError) else "cannot read"
            raise ClefError(f"the backbone {problem} these {ids.shape[1]:,} tokens. Lower --max-length.") from error
        fields = {"input_ids": prompt.input_ids, "questions": prompt.questions}
        lexical = repr(prompt.option_tokens), partial(self._lexical, prompt.option_tokens)
        return Encoded(hidden.last_hidden_state[0], fields, lexical, prompt.truncated)

    @torch.inference_mode()
    def _lexical(self, option_tokens: list[list[int]]) -> torch.Tensor:
        return torch.stack([self._table[ids].cpu().double().mean(0) for ids in option_tokens]).float()

    def _tokens(self, text: str) -> list[int]:
        return self._remembered(text) if len(text) <= _REMEMBERED_CHARACTERS else self._tokenise(text)

    def _tokenise(self, text: str) -> list[int]:
        return list(self._tokenizer(text, add_special_tokens=False, verbose=False).input_ids)
