# What `__init__.py` imports on first use, for type checkers and editors.

from cortexfs.errors import CortexError
from cortexfs.home.paths import Home
from cortexfs.reports.results import run_result
from cortexfs.runtime.runs import RunHandle
from cortexfs.runtime.runtime import Runtime
from cortexfs.sessions.events import Outcome, RunOptions
from cortexfs.tools.base import Answer

__all__ = ["Answer", "CortexError", "Home", "Outcome", "RunHandle", "RunOptions", "Runtime", "run_result"]
