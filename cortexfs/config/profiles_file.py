"""`config/profiles.json` as people write it, and how it becomes profiles with their fallback chains."""

import re
from collections.abc import Iterator
from typing import Annotated, Any

import msgspec

from cortexfs.config.definitions import ACTIVE, Count, Text
from cortexfs.config.layers import flatten, report
from cortexfs.config.problems import FieldPath, suggestion
from cortexfs.config.profiles import ApiName, BackendName, Price, Profile
from cortexfs.config.reading import Reading
from cortexfs.config.secrets import is_variable_name, warn_of_secrets
from cortexfs.config.source import PROFILES
from cortexfs.home.model import Model

_CONNECTION = ("backend", "api", "provider", "base_url", "api_key_env", "command", "script", "extra_env")


class Entry(Model, frozen=True):
    """A backend and a model. `apiKeyEnv` names the environment variable that holds the key."""

    backend: BackendName | None = None
    api: ApiName | None = None
    model: Text | None = None
    provider: Text | None = None
    base_url: Text | None = None
    api_key_env: Text | None = None
    command: tuple[str, ...] | None = None
    script: Text | None = None
    thinking: Text | None = None
    context_window: Count | None = None
    max_output_tokens: Count | None = None
    max_retries: Annotated[int, msgspec.Meta(ge=0, le=100)] | None = None
    price: Price | None = None
    extra_env: dict[str, str] | None = None
    extra_option: dict[str, Any] | None = None


class NamedEntry(Entry, frozen=True):
    """A profile. `fallback` lists what to try, in order, when it meets a rate or usage limit."""

    fallback: tuple[Text | Entry, ...] = ()


class ProfilesFile(Model, frozen=True):
    """Which backend and model take an agent's turns."""

    default_profile: Text | None = None
    profiles: dict[str, NamedEntry] = {}


class Profiles(msgspec.Struct, frozen=True):
    default: str | None
    by_name: dict[str, Profile]


def load_profiles(reading: Reading) -> Profiles:
    documents = reading.layers(PROFILES)
    for document in documents:
        # With a misspelt "baseUrl" or "apiKeyEnv", requests would go to another address or account.
        document.decode(ProfilesFile, "refuse_typos")
        warn_of_secrets(document)
    data = flatten([document.data for document in documents])
    file = msgspec.convert(data, ProfilesFile)
    for path, message in _mistakes(file):
        report(documents, path, message)
    reading.stop_on_errors()
    profiles = {
        name: msgspec.structs.replace(_profile(name, entry), fallback=tuple(_chain(file, name)))
        for name, entry in file.profiles.items()
    }
    only = next(iter(profiles)) if len(profiles) == 1 else None
    return Profiles(file.default_profile or only, profiles)


def _profile(name: str, entry: Entry) -> Profile:
    values: dict[str, Any] = {key: getattr(entry, key) for key in Entry.__struct_fields__}
    return Profile(name, **{key: value for key, value in values.items() if value is not None})


def _inline(owner: NamedEntry, entry: Entry) -> Entry:
    """An entry that names no other destination stays on its owner's. A key never follows it elsewhere."""
    if entry.backend or entry.api or entry.base_url or entry.provider:
        return msgspec.structs.replace(entry, backend=entry.backend or owner.backend)
    inherited = {key: getattr(owner, key) for key in _CONNECTION if getattr(entry, key) is None}
    return msgspec.structs.replace(entry, **inherited)


def _chain(file: ProfilesFile, start: str) -> Iterator[Profile]:
    """Fallbacks, depth first. Each profile is tried once, so two may name each other."""
    seen = {start}
    pending = [(start, index) for index in reversed(range(len(file.profiles[start].fallback)))]
    while pending:
        owner, index = pending.pop()
        item = file.profiles[owner].fallback[index]
        if isinstance(item, Entry):
            yield _profile(f"{owner}.fallback[{index}]", _inline(file.profiles[owner], item))
        elif item not in seen:
            seen.add(item)
            yield _profile(item, file.profiles[item])
            pending.extend((item, index) for index in reversed(range(len(file.profiles[item].fallback))))


def _mistakes(file: ProfilesFile) -> Iterator[tuple[FieldPath, str]]:
    def unknown(name: str) -> str:
        return f'there is no profile "{name}"{suggestion(name, file.profiles)}'

    if file.default_profile and file.default_profile not in file.profiles:
        yield ("defaultProfile",), unknown(file.default_profile)
    for name, entry in file.profiles.items():
        at = ("profiles", name)
        if name == ACTIVE:
            yield at, f'"{ACTIVE}" stands for the run\'s profile; choose another name'
        yield from (((*at, key), message) for key, message in _entry_mistakes(entry))
        for index, item in enumerate(entry.fallback):
            if isinstance(item, Entry):
                yield from (
                    ((*at, "fallback", index, key), text)
                    for key, text in _entry_mistakes(_inline(entry, item))
                )
            elif item not in file.profiles:
                yield (*at, "fallback", index), unknown(item)


def _entry_mistakes(entry: Entry) -> Iterator[tuple[str, str]]:
    """None of these repeats the value, since it may be a key that was pasted into the wrong field."""
    if entry.api and entry.backend is None:
        yield "backend", 'with "api" set, say which backend is meant; "api" is the built-in agent loop'
    if entry.backend == "api":
        if entry.api is None:
            yield "api", "this field is required: openai-chat, openai-responses, anthropic or scripted"
        elif entry.api == "scripted" and entry.script is None:
            yield "script", "this field is required: the file of replies, relative to the Home"
        elif entry.api != "scripted" and entry.model is None:
            yield "model", "this field is required"
    if entry.backend == "acp" and not entry.command:
        yield "command", 'this field is required, as in ["opencode", "acp"]'
    if entry.api_key_env and not is_variable_name(entry.api_key_env):
        yield "apiKeyEnv", "must be the name of an environment variable, such as OPENAI_API_KEY, not the key"
    if entry.base_url and not re.fullmatch(r"https?://[^\s/@:][^\s/@]*(/\S*)?", entry.base_url):
        yield "baseUrl", "must be an http:// or https:// address without a user name or password"
