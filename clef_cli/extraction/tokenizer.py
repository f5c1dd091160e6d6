"""A backbone's tokenizer."""

from functools import lru_cache
from pathlib import Path

import tokenizers
import transformers

from clef_cli.errors import ClefError
from clef_cli.extraction.prompt import Tokenise

TOKENIZER_FILE = "tokenizer.json"

_REMEMBERED_CHARACTERS = 2_000  # the schema's pieces repeat in every request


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
