"""Short hashes of a request's state and of its questions' wording. They go from a request to a calibration."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

from clef_cli.ragged import Ints
from clef_cli.schema.questions import Question

# A state's hash says what it was made from, since a text's and its tokens' cannot be compared.
TEXT_PREFIX = "text:"
_TOKENS_PREFIX = "tokens:"


def state_hash(state: Any) -> str:
    """The hash of a state, which is text or any JSON."""
    text = state if isinstance(state, str) else _canonical(state)
    return TEXT_PREFIX + short_hash(text.encode(errors="surrogatepass"), 16)


def tokens_hash(input_ids: Ints) -> str:
    """What stands in for `state_hash` in a record that has none."""
    return _TOKENS_PREFIX + short_hash(input_ids.tobytes(), 16)


def question_hash(question: Question, instructions: Any, descriptions: Mapping[str, Any]) -> str:
    """The hash of a question's type, instructions and criteria, whatever the order of its options."""
    shown = question.id if instructions in (None, "") else instructions  # the model sees the id in their place
    criteria = {option: descriptions.get(option) for option in question.options}
    return short_hash(_canonical([question.type, shown, criteria]).encode(), 12)


def _canonical(value: Any) -> str:
    """JSON text that is the same for equal values, whatever the order of their keys."""
    try:
        return json.dumps(value, sort_keys=True, ensure_ascii=False, separators=(",", ":"), default=str)
    except TypeError:  # in Python, keys may be of several types, which cannot be sorted
        return repr(value)


def short_hash(content: bytes, digits: int) -> str:
    """The first hexadecimal digits of the SHA-256 of `content`."""
    return hashlib.sha256(content).hexdigest()[:digits]
