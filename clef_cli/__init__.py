"""Score, evaluate, compare and calibrate Clef decision models, in NumPy."""

from importlib import import_module
from typing import TYPE_CHECKING

from clef_cli.errors import ClefError
from clef_cli.version import __version__

if TYPE_CHECKING:
    from clef_cli.api.calibrate import calibrate
    from clef_cli.api.compare import compare
    from clef_cli.api.evaluate import evaluate
    from clef_cli.api.extract import extract
    from clef_cli.api.inspect import inspect
    from clef_cli.api.load_model import Model, load_model
    from clef_cli.api.predict import predict
    from clef_cli.api.score import score
    from clef_cli.api.trace import trace

__all__ = [
    "ClefError",
    "Model",
    "__version__",
    "calibrate",
    "compare",
    "evaluate",
    "extract",
    "inspect",
    "load_model",
    "predict",
    "score",
    "trace",
]


def __getattr__(name: str) -> object:
    """Import on first use, so that `clef --help` needs no NumPy and `clef eval` loads no scoring code."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = "load_model" if name == "Model" else name
    return getattr(import_module(f"clef_cli.api.{module}"), name)


def __dir__() -> list[str]:
    return __all__
