"""The values that flags and keywords may take. `--help` lists them, so nothing heavy is imported here."""

from typing import Literal

Dtype = Literal["float32", "bfloat16", "float16"]
HalfFloat = Literal["bfloat16", "float16"]
Join = Literal["id", "order"]
Missing = Literal["error", "skip", "wrong"]
Padding = Literal["right"]
Format = Literal["table", "json", "markdown"]
