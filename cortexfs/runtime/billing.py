"""What a run says at its start about who pays for it."""

from collections.abc import Iterable

from cortexfs.backends.support import is_observed
from cortexfs.config.profiles import Profile
from cortexfs.sessions.events import RunNoticed


def billing_notices(run: str, profiles: Iterable[Profile]) -> list[RunNoticed]:
    lines = (
        f"Profile {each.name}: {_billing(each)}."
        for profile in profiles
        for each in (profile, *profile.fallback)
    )
    return [RunNoticed(run, "info", line) for line in dict.fromkeys(lines)]


def _billing(profile: Profile) -> str:
    if profile.api == "scripted":
        return "scripted replies; no model is called and nothing is billed"
    model = profile.model or "the default model"
    if profile.backend != "api" and not is_observed(profile):
        return f"{model}, on the login of your {profile.backend} program"
    if profile.api_key_env:
        return f"{model}, billed to the API key in {profile.api_key_env}"
    if profile.base_url:
        return f"{model}, at {profile.base_url} with no key"
    return f"{model}, billed to the vendor's API key in your environment"
