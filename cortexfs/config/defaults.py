"""What a Home starts with: the shipped definitions and prompts, and profiles for what this machine has."""

import os
from collections.abc import Mapping
from pathlib import Path

from cortexfs.config.layers import Json
from cortexfs.config.library import Config
from cortexfs.config.single_file import migrate
from cortexfs.config.source import PROFILES, read_content, save
from cortexfs.home.history import History
from cortexfs.home.lock import short_lock
from cortexfs.home.model import to_json
from cortexfs.home.paths import Home, shipped

SCHEMAS = "config/schemas"

_PROGRAMS: dict[str, Json] = {
    "claude": {"backend": "claude", "model": "sonnet"},
    "codex": {"backend": "codex"},
    "pi": {"backend": "pi"},
    "opencode": {"backend": "acp", "command": ["opencode", "acp"]},
}
_VENDORS: dict[str, Json] = {
    "anthropic": {"backend": "api", "api": "anthropic", "model": "claude-sonnet-5-6"},
    "openai": {"backend": "api", "api": "openai-responses", "model": "gpt-5.5"},
}


def merge_defaults(home: Home) -> list[Path]:
    """Bring an existing Home up to date with this installation, and commit what that added."""
    with short_lock(home, "config"):
        written = copy_defaults(home)
    if written:
        History(home, Config(home).current.secret_in).commit_blocking(written, "Add the shipped defaults")
    return written


def copy_defaults(home: Home) -> list[Path]:
    """Add what the Home lacks, file by file, and return the files written. None of the user's is replaced."""
    written = migrate(home)
    files = {
        path: stock.read_bytes()
        for path, stock in stock_files().items()
        if not os.path.lexists(home.root / path)
    }
    for schema in shipped("schemas").glob("*.json"):
        path, data = f"{SCHEMAS}/{schema.name}", schema.read_bytes()
        if read_content(home.root / path, path) != data:
            files[path] = data
    if not os.path.lexists(home.root / PROFILES) and (profiles := detect_profiles(os.environ)):
        content = {
            "$schema": "schemas/profiles.schema.json",
            "defaultProfile": next(iter(profiles)),
            "profiles": profiles,
        }
        files[PROFILES] = to_json(content, indent=2) + b"\n"
    for path, data in files.items():
        save(home, path, data)
    return [*written, *(home.root / path for path in files)]


def stock_files() -> dict[str, Path]:
    """Each shipped file, by its path in a Home."""
    root = shipped("defaults")
    files = (
        Path(folder, name)
        for top in ("config", "prompts")
        for folder, _, names in os.walk(root / top)
        for name in names
    )
    return {file.relative_to(root).as_posix(): file for file in files}


def detect_profiles(environment: Mapping[str, str]) -> dict[str, Json]:
    """A profile for each agent program on PATH, which uses its own login, then one for each vendor's key."""
    from shutil import which

    profiles = {name: entry for name, entry in _PROGRAMS.items() if which(name, path=environment.get("PATH"))}
    for name, entry in _VENDORS.items():
        key, address = f"{name.upper()}_API_KEY", environment.get(f"{name.upper()}_BASE_URL")
        if environment.get(key):
            profiles[name] = entry | {"apiKeyEnv": key}
            if address:
                # The key belongs to that server, and compatible servers seldom speak the Responses API.
                profiles[name] |= {"baseUrl": address, **({"api": "openai-chat"} if name == "openai" else {})}
    return profiles
