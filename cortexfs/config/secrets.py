"""Credentials written into a settings or profiles file, which must not reach a record or a commit."""

import re
from collections.abc import Iterator

import msgspec

from cortexfs.config.documents import MAX_DEPTH, Document
from cortexfs.config.problems import FieldPath
from cortexfs.home.credentials import is_secret, is_secret_name, is_words

VENDOR_KEY_NAMES = frozenset(
    {
        "ANTHROPIC_API_KEY",
        "ANTHROPIC_AUTH_TOKEN",
        "CLAUDE_CODE_OAUTH_TOKEN",
        "OPENAI_API_KEY",
        "CODEX_API_KEY",
    }
)
_MAPS = ("extraEnv", "env", "headers")
_VARIABLE_FIELDS = ("apiKeyEnv", "botTokenEnv", "appTokenEnv")
_GENERATED = r"(?=.*\d)[\w.+/=%-]{20,}"
_FILE = r".*\.[a-z]{2,4}|\.{0,2}/.*[._].*"
_CAMEL_CASE = r"[a-z]*([A-Z]{1,3}[a-z]{2,})+"
_PAIR = r"""(?<![\w-])([\w-]+)(?=["'”]?\s*[:,]?\s*["'“]([^"'”\n]+))"""


def as_written(content: bytes) -> object:
    """A file's data, comments included. Of broken JSON, each word with the quoted text that follows it."""
    text = content.decode("utf-8-sig", "replace")
    try:
        return msgspec.json.decode(text)
    except (ValueError, RecursionError):
        return [{"env": dict([pair])} for pair in re.findall(_PAIR, text)]


def written_secrets(data: object) -> Iterator[tuple[FieldPath, str]]:
    """Credentials that are written out, with their places."""
    for path, name, text in _credentials(data, ()):
        value = text.removeprefix("Bearer ")
        if "${" in text:
            continue
        if name in _VARIABLE_FIELDS:
            if not is_variable_name(value) and _is_generated(name, value):
                yield path, value
        elif is_secret(name, value) and (_is_in_map(path, name) or _is_generated(name, value)):
            yield path, value


def named_secrets(data: object) -> Iterator[str]:
    """The variables that credentials are taken from. One that begins a path, like `${HOME}/key`, is none."""
    for _, name, text in _credentials(data, ()):
        if name in _VARIABLE_FIELDS and is_variable_name(text):
            yield text
        yield from re.findall(r"\$\{(\w+)[^}]*\}(?!/)", text)


def is_variable_name(text: str) -> bool:
    """Many keys would do as a name, but for their long run of generated characters."""
    runs = (run for run in text.split("_") if len(run) >= 24 and not run.isupper())
    is_name = re.fullmatch(r"[A-Za-z_]\w{0,63}", text) is not None
    return is_name and all(re.fullmatch(_CAMEL_CASE, run) for run in runs)


def _is_in_map(path: FieldPath, name: str) -> bool:
    return len(path) > 1 and path[-2] in _MAPS and name == path[-1]


def _is_generated(name: str, value: str) -> bool:
    """Outside the maps a name says less: `eos_token`, `--space-key` and `--credentials` hold no secret."""
    if not re.fullmatch(_GENERATED, value) or re.fullmatch(_FILE, value):
        return False
    return not (name.lower().endswith("key") and is_words(value))


def _credentials(data: object, path: FieldPath, label: str = "") -> Iterator[tuple[FieldPath, str, str]]:
    """Values under a name that suggests a credential: a field's, a flag's or an address's parameter's."""
    if len(path) > MAX_DEPTH:
        return
    if isinstance(data, dict):
        for key, item in data.items():
            yield from _credentials(item, (*path, key), key)
    elif isinstance(data, list):
        for index, item in enumerate(data):
            before = str(data[index - 1]) if index else ""
            yield from _credentials(item, (*path, index), before if before.startswith("--") else "")
    elif isinstance(data, str):
        named = [(label, data)]
        if "=" in data:
            named += re.findall(r"(?<![\w-])([\w-]+)=([^\s&\"']+)", data)
        if "@" in data:
            named += (("password", found) for found in re.findall(r"://[^\s/:@]*:([^\s/@]+)@", data))
        for name, value in named:
            if is_secret_name(name) or name in _VARIABLE_FIELDS:
                yield path, name, value


def warn_of_secrets(document: Document) -> None:
    if not document.file.endswith(".local.json"):
        for path, _ in written_secrets(document.data):
            message = (
                "this looks like a credential, so the file is not committed; move it to the .local.json file"
            )
            document.report(path, message, "warning")
