"""Why a program's turn failed, from the little that programs say, as the error that a session acts on."""

import re
import time

from cortexfs.backends.checkup import login_advice
from cortexfs.backends.support import TITLES, is_observed
from cortexfs.config.profiles import Profile
from cortexfs.errors import CortexError, LimitReachedError, ModelUnavailableError
from cortexfs.providers.faults import Fault, stream_fault

CUT_SHORT = Fault("rejected", "the reply was cut off at the output limit")
LEFT_UNFINISHED = Fault("rejected", "the reply was cut off, and the model did not finish it")


def reported_fault(message: object, status: int | None, limit_ends: float | None = None) -> Fault:
    """`limit_ends` is when the subscription's allowance returns, if the program said that it is used up."""
    fault = stream_fault({"message": message, "code": status})
    if limit_ends and (status == 429 or fault.kind in ("limit", "transient")):
        return Fault("limit", fault.message, max(limit_ends - time.time(), 0))
    return fault


def worded_fault(message: str) -> Fault:
    """Read a failure of which a program gives only the words, perhaps with an HTTP status among them."""
    status = re.search(r"\b[45]\d\d\b", message)
    return reported_fault(message, int(status[0]) if status else None)


def error_for(profile: Profile, fault: Fault) -> CortexError:
    message = f"The profile {profile.name!r} ({TITLES[profile.backend]}) failed: {fault.message}"
    if fault.message.startswith("HTTP 401") and profile.api_key_env:
        message += f" Check the key in {profile.api_key_env}."
    elif not is_observed(profile) and re.search(r"\b401\b|/login\b", fault.message):
        message += f"\n{login_advice(profile)}"
    if fault.kind == "limit":
        return LimitReachedError(message, fault.retry_after)
    return (
        ModelUnavailableError(message)
        if fault.kind in ("unavailable", "transient", "media")
        else CortexError(message)
    )
