"""Finds the ONNX nodes that another inference engine gets wrong, and proves it."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .api import assert_agrees, check, debug
    from .engines.protocol import CannotExchange, Engine, Refused, Unsupported
    from .errors import CannotCheck
    from .options import Options
    from .records import Finding, Report, Triage
    from .report.json_form import read_report
    from .triage.run import triage_models

__all__ = [
    "CannotCheck",
    "CannotExchange",
    "Engine",
    "Finding",
    "Options",
    "Refused",
    "Report",
    "Triage",
    "Unsupported",
    "assert_agrees",
    "check",
    "debug",
    "read_report",
    "triage_models",
]


def __getattr__(name: str) -> object:
    """Imported on first use, because every worker imports this package and needs none of it."""
    homes = ("errors", "engines.protocol", "options", "records", "report.json_form", "api", "triage.run")
    for home in homes if name in __all__ else ():
        if hasattr(module := importlib.import_module(f".{home}", __name__), name):
            return getattr(module, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
