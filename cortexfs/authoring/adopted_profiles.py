"""The profiles of a cortex-agent Home, as far as they mean the same here."""

import os
from collections.abc import Container
from typing import Any

import msgspec

from cortexfs.config.defaults import detect_profiles
from cortexfs.config.layers import Json, overlay
from cortexfs.config.problems import InvalidError
from cortexfs.config.profiles_file import NamedEntry, load_profiles
from cortexfs.config.reading import Reading
from cortexfs.config.secrets import written_secrets
from cortexfs.config.source import PROFILES, Source, local_twin, save
from cortexfs.home.model import to_json
from cortexfs.home.paths import Home

_LOCAL = local_twin(PROFILES)


def adopt_profiles(other: Source, home: Home) -> tuple[list[str], list[str]]:
    """Add the other Home's profiles to ours. Returns the files written, and what the user should know."""
    reading, notes = Reading(Source(home)), list[str]()
    try:
        theirs = Reading(other).document(PROFILES)
        ours = load_profiles(reading)
    except InvalidError as error:
        return [], [f"no profile was taken: {error}"]
    if theirs is None or not isinstance(entries := theirs.data.get("profiles"), dict):
        return [], []
    files: dict[str, Json] = {
        path: msgspec.json.decode(reading.text(path) or "{}") for path in (PROFILES, _LOCAL)
    }
    original = dict(files)
    # Profiles that were merely detected on this machine give way to those that the user wrote.
    detected = detect_profiles(os.environ)
    own = {
        name
        for name in ours.by_name
        if files[PROFILES].get("profiles", {}).get(name, {}) != detected.get(name)
    }
    notes += [
        f'profile "{name}" was not taken: this Home has one of that name' for name in entries if name in own
    ]
    wanted = {
        name: _mapped(entry, f'profile "{name}"', notes) for name, entry in entries.items() if name not in own
    }
    files = _with_profiles(files, wanted, home, notes)
    if ours.default not in own and (default := str(theirs.data.get("defaultProfile"))) in files[PROFILES].get(
        "profiles", {}
    ):
        files[PROFILES] = files[PROFILES] | {"defaultProfile": default}
    changed = [path for path in (_LOCAL, PROFILES) if files[path] != original[path]]
    for path in changed:
        save(home, path, to_json(files[path], indent=2) + b"\n")
    return changed, list(dict.fromkeys(notes))


def _with_profiles(files: dict[str, Json], wanted: Json, home: Home, notes: list[str]) -> dict[str, Json]:
    """A fallback may name a later profile, so the names go in only once all the profiles are there."""
    taken = {}
    for name, entry in wanted.items():
        if (added := _with_profile(files, name, _falling_back_to((), entry), home, notes)) is not files:
            files, taken[name] = added, entry
    present = {name for file in files.values() for name in file.get("profiles", {})}
    for name, entry in taken.items():
        if (linked := _falling_back_to(present, entry)) != entry:
            notes.append(f'profile "{name}": a fallback was left out, since this Home has no such profile')
        files = _with_profile(files, name, linked, home, notes)
    return files


def _falling_back_to(names: Container[str], entry: Any) -> Any:
    """The entry without the fallbacks that name any other profile."""
    if not (isinstance(entry, dict) and isinstance(chain := entry.get("fallback"), list)):
        return entry
    return entry | {"fallback": [item for item in chain if not isinstance(item, str) or item in names]}


def _with_profile(
    files: dict[str, Json], name: str, entry: Any, home: Home, notes: list[str]
) -> dict[str, Json]:
    """The files with this profile added, unless that would make them invalid."""
    private = any(written_secrets(entry))
    shared = {"backend": entry.get("backend", "claude")} if private else entry
    added = {
        PROFILES: files[PROFILES] | {"profiles": files[PROFILES].get("profiles", {}) | {name: shared}},
        _LOCAL: overlay(files[_LOCAL], {"profiles": {name: entry}}) if private else files[_LOCAL],
    }
    try:
        load_profiles(Reading(Source(home, {path: to_json(data) for path, data in added.items()})))
    except InvalidError as error:
        notes.append(
            f'profile "{name}" was not taken: {error.problems[0].field}: {error.problems[0].message}'
        )
        return files
    notes += [f'profile "{name}" holds a credential, so it is in {_LOCAL}, outside Git'] if private else []
    return added


def _mapped(entry: Any, label: str, notes: list[str]) -> Any:
    if not isinstance(entry, dict):
        return entry
    known = NamedEntry.__struct_encode_fields__
    if dropped := [key for key in entry if key not in known]:
        notes.append(f"{label}: no counterpart here for {', '.join(dropped)}; check how it is billed")
    mapped = {key: value for key, value in entry.items() if key in known}
    if isinstance(chain := mapped.get("fallback"), list):
        mapped["fallback"] = [
            _mapped(item, f"{label}, fallback {index + 1}", notes) for index, item in enumerate(chain)
        ]
    return mapped
