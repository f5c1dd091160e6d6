"""Score, evaluate, compare and calibrate Clef decision models, in NumPy."""

from importlib import import_module
from typing import TYPE_CHECKING

from clef_cli.errors import ClefError
from clef_cli.version import __version__

if TYPE_CHECKING:
    from clef_cli.api.calibrating import calibrate
    from clef_cli.api.comparing import compare
    from clef_cli.api.evaluating import evaluate
    from clef_cli.api.extracting import extract
    from clef_cli.api.inspecting import inspect
    from clef_cli.api.loading import Model, load_model
    from clef_cli.api.predicting import predict
    from clef_cli.api.scoring import score
    from clef_cli.api.tracing import trace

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

_MODULES = {
    "Model": "loading",
    "calibrate": "calibrating",
    "compare": "comparing",
    "evaluate": "evaluating",
    "extract": "extracting",
    "inspect": "inspecting",
    "load_model": "loading",
    "predict": "predicting",
    "score": "scoring",
    "trace": "tracing",
}


def __getattr__(name: str) -> object:
    """Import on first use, so that `clef --help` needs no NumPy and `clef eval` loads no scoring code."""
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"clef_cli.api.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
