"""Failures that reach the user, each with the exit code that scripts rely on."""

from enum import IntEnum


class Exit(IntEnum):
    COMPLETED = 0
    LIMIT = 1
    FAILED = 2
    TIMEOUT = 3
    NEEDS_PERSON = 4
    RECORDING = 5
    CANCELLED = 130


class CortexError(Exception):
    """A failure whose message names the cause and the way out. It is shown without a traceback."""

    exit_code = Exit.FAILED
    reason = "error"
    """The `stopReason` of work that ends on this error."""


class NotFoundError(CortexError):
    """Nothing goes by that name or id."""


class ConflictError(CortexError):
    """The request is well formed, but the present state rules it out."""


class CostLimitError(CortexError):
    exit_code = Exit.LIMIT
    reason = "cost_limit"


class NeedsPersonError(CortexError):
    """A permission request or a question came up, and nobody is there to answer."""

    exit_code = Exit.NEEDS_PERSON
    reason = "needs_person"


class RecordingError(CortexError):
    """The record could not be written, so no further work may start."""

    exit_code = Exit.RECORDING
    reason = "recording_failed"


class DamageError(CortexError):
    """Stored data does not verify. It is left as it is."""

    reason = "damaged"


class LimitReachedError(CortexError):
    """A provider's rate or usage limit. The work is not lost: it goes on elsewhere, or later."""

    def __init__(self, message: str, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.retry_after = retry_after
        """Seconds until the limit resets, if the provider said."""


class ModelUnavailableError(CortexError):
    """The profile cannot serve at all, even after retries, so its fallbacks may be tried."""
