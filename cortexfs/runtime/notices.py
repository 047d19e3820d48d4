"""What a run says at its start: who pays for it, and what is doubtful in its configuration."""

from collections.abc import Iterable, Iterator

from cortexfs.backends.support import is_observed
from cortexfs.config.definitions import Template
from cortexfs.config.problems import Problem, field_name
from cortexfs.config.profiles import Profile
from cortexfs.config.tool_names import unknown_tools
from cortexfs.sessions.events import RunNoticed
from cortexfs.sessions.run import Run


def opening_notices(
    run: Run, profiles: Iterable[Profile], template: Template | None = None
) -> list[RunNoticed]:
    chains = (each for profile in profiles for each in (profile, *profile.fallback))
    billing = dict.fromkeys(f"Profile {each.name}: {_billing(each)}." for each in chains)
    warnings = (*run.config.current.warnings(template), *_experiment_warnings(run))
    return [
        *(RunNoticed(run.id, "info", line) for line in billing),
        *(RunNoticed(run.id, "warning", line) for line in warnings),
    ]


def _experiment_warnings(run: Run) -> Iterator[str]:
    varied = run.options.experiment.overrides.cortex if run.options.experiment else None
    for path, message in unknown_tools((varied and varied.primary_only_tools) or (), run.settings):
        yield str(Problem("warning", "the experiment", message, field=field_name(("overrides", *path))))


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
