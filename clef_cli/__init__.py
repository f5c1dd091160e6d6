"""Score, evaluate, compare and calibrate Clef decision models, in NumPy."""

from importlib import import_module
from typing import TYPE_CHECKING

from clef_cli.errors import ClefError
from clef_cli.version import __version__

if TYPE_CHECKING:
    from clef_cli.api import calibrate, compare, evaluate, inspect, load_model, score
    from clef_cli.checkpoint.model import Model

__all__ = ["ClefError", "Model", "__version__", "calibrate", "compare", "evaluate", "inspect", "load_model", "score"]


def __getattr__(name: str) -> object:
    """Import on first use, so that `clef --help` needs no NumPy."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module("clef_cli.checkpoint.model" if name == "Model" else "clef_cli.api"), name)


def __dir__() -> list[str]:
    return __all__
