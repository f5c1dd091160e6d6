"""Keeping users' text from acting as a command in a CI log."""

import re

# GitHub's runner obeys a line that starts with `::`, even after spaces, and `##[` anywhere in a line.
# Azure's `##vso[` and TeamCity's `##teamcity[` are built the same way.
_BEFORE_A_COMMAND = re.compile(r"^[^\S\n]*(?=::)|##[a-zA-Z]*(?=\[)", re.MULTILINE)


def log_safe(text: str) -> str:
    """`text` with a backslash that breaks each CI command in it: `\\::error::x`, `##\\[error]x`."""
    return _BEFORE_A_COMMAND.sub(r"\g<0>\\", text) if "::" in text or "##" in text else text
