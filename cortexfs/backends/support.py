"""What each backend makes of a profile and an agent's definition. Nothing here starts a program."""

import os
from collections.abc import Iterable
from typing import NamedTuple

from cortexfs.config.definitions import Agent, PermissionRule
from cortexfs.config.profiles import ApiName, Profile
from cortexfs.providers.address import seller_of

TITLES = {
    "claude": "Claude Code",
    "codex": "Codex",
    "pi": "PI",
    "acp": "the ACP agent",
    "api": "our own loop",
}

_WIRES: dict[str, ApiName] = {"claude": "anthropic", "codex": "openai-responses"}


class Problem(NamedTuple):
    field: str
    message: str
    error: bool
    """The agent cannot run on this profile. Otherwise the field just has no effect."""


def command_of(profile: Profile) -> tuple[str, ...]:
    program, *arguments = profile.command or (profile.backend,)
    return (os.path.expanduser(program), *arguments)


def is_opencode(profile: Profile) -> bool:
    return profile.backend == "acp" and os.path.basename(command_of(profile)[0]) == "opencode"


def is_observed(profile: Profile) -> bool:
    """Whether we see each model call. A program that uses its own login talks to its provider directly."""
    return profile.backend == "api" or bool(profile.api_key_env or profile.base_url)


def wire_of(profile: Profile) -> ApiName:
    """The format in which a program that goes through the recorder talks to its provider."""
    if wire := _WIRES.get(profile.backend) or profile.api:
        return wire
    if profile.base_url:
        return "anthropic" if profile.provider == "anthropic" else "openai-chat"
    return "anthropic" if seller_of(profile) == "anthropic" else "openai-responses"


def needs_price_first(profile: Profile) -> bool:
    """Whether a cost cap needs the price of the profile's model before a run starts.

    Otherwise it is checked before the program's first call: only then is the model known, or whether the
    program states its own costs.
    """
    if profile.backend == "codex":
        return bool(profile.model)
    return profile.backend != "claude" and (profile.backend != "pi" or is_observed(profile))


def problems(profile: Profile, agent: Agent, rules: Iterable[PermissionRule] = ()) -> list[Problem]:
    """`rules` are those from the settings, which hold beside the agent's own."""
    title = TITLES[profile.backend]
    unused = {
        "claudeAgent": agent.claude_agent and profile.backend != "claude",
        "outputStyle": agent.output_style and profile.backend != "claude",
    }
    found = [
        Problem(field, f"{field} has no effect on the profile {profile.name!r}, which runs {title}.", False)
        for field, is_unused in unused.items()
        if is_unused
    ]
    if profile.backend == "acp" and not is_opencode(profile):
        found += _beyond_acp(profile, agent, rules)
    if (profile.backend == "pi" or is_opencode(profile)) and is_observed(profile) and not profile.model:
        found.append(Problem("profile", f"The profile {profile.name!r} needs a model.", True))
    return found


def _beyond_acp(profile: Profile, agent: Agent, rules: Iterable[PermissionRule]) -> list[Problem]:
    """The protocol lets an agent use its own tools without asking, so nothing can be kept from it."""
    restrictions = {
        "tools": agent.tools is not None,
        "permissions": any(rule.action != "allow" for rule in (*rules, *agent.permissions)),
    }
    program = command_of(profile)[0]
    found = [
        Problem(
            field,
            f"The limits in {field} cannot be enforced on the profile {profile.name!r}: {program} decides "
            f"for itself when to ask. Remove them, or give {agent.name} another profile.",
            True,
        )
        for field, is_set in restrictions.items()
        if is_set
    ]
    if agent.system_prompt is not None:
        note = f"{program} keeps its own system prompt, so systemPrompt goes into the first message."
        found.append(Problem("systemPrompt", note, False))
    return found
