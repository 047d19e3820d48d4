"""Whether a profile's agent program can run on this machine, and how to mend what is missing."""

import os
import re
import shutil
from pathlib import Path
from typing import NamedTuple

import msgspec

from cortexfs.backends.support import TITLES, command_of, is_observed, is_opencode, wire_of
from cortexfs.config.profiles import Profile
from cortexfs.errors import ModelUnavailableError
from cortexfs.providers.address import address_of, seller_of
from cortexfs.tools.processes import Finished, Processes

LOGIN_VARIABLES = ("CLAUDE_CODE_OAUTH_TOKEN",)
"""A login that is kept in the environment. Claude Code gets it, though no tool does."""
_SECONDS = 30


class Finding(NamedTuple):
    ok: bool
    subject: str
    text: str


class _Known(NamedTuple):
    package: str
    tested: tuple[int, ...]
    """The first two parts of the version that the tests drive."""
    login_status: tuple[str, ...] = ()
    log_in: str = ""


_KNOWN = {
    "claude": _Known("@anthropic-ai/claude-code", (2, 1), ("auth", "status"), "claude auth login"),
    "codex": _Known("@openai/codex", (0, 177), ("login", "status"), "codex login"),
    "pi": _Known("@earendil-works/pi-coding-agent", (1, 11)),
    "opencode": _Known("opencode-ai", (1, 19)),
}


def require_ready(profile: Profile) -> None:
    """The checks that start no process: the program is there, and so is its key."""
    program = command_of(profile)[0]
    if not shutil.which(program, path=profile.extra_env.get("PATH")):
        known = _known(profile)
        how = f"Install it with `npm install -g {known.package}`" if known else "Install it"
        raise ModelUnavailableError(
            f"The profile {profile.name!r} runs {program}, which is not on PATH. {how}, or set the profile's "
            "command in config/profiles.json."
        )
    if not is_observed(profile):
        return
    if profile.backend in ("pi", "acp") and not (profile.base_url or profile.api or seller_of(profile)):
        raise ModelUnavailableError(
            f"The profile {profile.name!r} does not say whom the key in {profile.api_key_env} is for. "
            'Give it a baseUrl, or the provider "openai" or "anthropic".'
        )
    address_of(msgspec.structs.replace(profile, api=wire_of(profile)))


def login_environment(profile: Profile) -> dict[str, str]:
    wanted = profile.backend == "claude" and not is_observed(profile)
    return {name: os.environ[name] for name in LOGIN_VARIABLES if wanted and name in os.environ}


def login_advice(profile: Profile) -> str:
    known = _known(profile)
    how = f"Run `{known.log_in}`" if known and known.log_in else f"Log in to {command_of(profile)[0]}"
    return f"{how}, or name a key in the profile's apiKeyEnv."


async def examine(profile: Profile, processes: Processes) -> list[Finding]:
    if profile.backend == "api":
        return []
    try:
        require_ready(profile)
    except ModelUnavailableError as error:
        return [Finding(False, "program", str(error))]
    known = _known(profile)
    if known is None:
        note = (
            f"{command_of(profile)[0]} is installed. It decides for itself which of its own tools ask first."
        )
        return [Finding(True, "program", note)]
    version = _version(profile, known, await _run(profile, processes, "--version"))
    if is_observed(profile):
        return [version, Finding(True, "key", "Its calls go through the recorder, which keeps the key.")]
    if known.login_status and (await _run(profile, processes, *known.login_status)).code:
        return [version, Finding(False, "login", f"It is not logged in. {login_advice(profile)}")]
    return [version, Finding(True, "login", "It uses its own login, so its costs are those that it reports.")]


def _known(profile: Profile) -> _Known | None:
    return _KNOWN.get("opencode" if is_opencode(profile) else profile.backend)


def _version(profile: Profile, known: _Known, answer: Finished) -> Finding:
    title = "opencode" if is_opencode(profile) else TITLES[profile.backend]
    update = f"`npm install -g {known.package}@latest`"
    match = re.search(r"(\d+)\.(\d+)\.\d+", answer.stdout + answer.stderr)
    if answer.code or not match:
        return Finding(
            False, "program", f"{title} does not start: {answer.stderr.strip()[-200:]} Try {update}."
        )
    if (int(match[1]), int(match[2])) < known.tested:
        wanted = ".".join(map(str, known.tested))
        return Finding(
            False, "program", f"{title} {match[0]} is older than {wanted}. Update it with {update}."
        )
    return Finding(True, "program", f"{title} {match[0]}")


async def _run(profile: Profile, processes: Processes, *arguments: str) -> Finished:
    command = command_of(profile)[:1] if is_opencode(profile) else command_of(profile)
    env = login_environment(profile) | profile.extra_env
    return await processes.run(
        [*command, *arguments], owner="doctor", cwd=Path("/"), timeout=_SECONDS, env=env
    )
