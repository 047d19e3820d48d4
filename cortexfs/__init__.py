"""Runs teams of coding agents and keeps everything in plain files.

These names are the Python API. Each is imported when it is first used, so that commands start quickly.
"""

from importlib import import_module

_MODULES = {
    "Answer": "tools.base",
    "CortexError": "errors",
    "Home": "home.paths",
    "Outcome": "sessions.events",
    "OutputContract": "delegation.events",
    "RunHandle": "runtime.runs",
    "RunOptions": "sessions.events",
    "Runtime": "runtime.runtime",
    "WorktreeRequest": "delegation.events",
    "run_result": "reports.results",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
