"""A request that uses every part of Clef's prompt, and a tokenizer that shows where a prompt is cut into pieces."""

QUESTIONS = {
    "team": {
        "type": "choice",
        "instructions": {"b": 1, "a": "é"},
        "criteria": {"z": "last", "10": None, "2": {"n": 1e-7}},
    },
    "urgent": {"type": "noul", "instructions": "", "criteria": {"true": "Yes, now"}},
    "anger": {"type": "score", "criteria": [f"level {i}" for i in range(11)]},
}
REQUEST = {"state": {"z": [1e22, 1e-7, 10**30, 1.0], "größe": None}, "questions": QUESTIONS}


def one_token_a_piece(text):
    """The token is the text itself."""
    return [text]
