"""Credentials written into a settings or profiles file, which must not reach a record or a commit."""

import re
from collections.abc import Iterator

from cortexfs.config.documents import Document
from cortexfs.config.problems import FieldPath
from cortexfs.home.credentials import is_secret, is_secret_name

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


def written_secrets(data: object) -> Iterator[tuple[FieldPath, str]]:
    """Credentials that are written out, with their places."""
    for path, text in _credentials(data, ()):
        if "${" not in text and is_secret(str(path[-1]), value := text.removeprefix("Bearer ")):
            yield path, value


def named_secrets(data: object) -> set[str]:
    """The variables that credentials are taken from, written `${NAME}`."""
    return {name for _, text in _credentials(data, ()) for name in re.findall(r"\$\{(\w+)", text)}


def _credentials(data: object, path: FieldPath) -> Iterator[tuple[FieldPath, str]]:
    """The environment variables and headers whose names suggest a credential."""
    if isinstance(data, dict | list):
        for key, item in data.items() if isinstance(data, dict) else enumerate(data):
            yield from _credentials(item, (*path, key))
    elif isinstance(data, str) and path[1:] and path[-2] in _MAPS and is_secret_name(str(path[-1])):
        yield path, data


def warn_of_secrets(document: Document) -> None:
    if not document.file.endswith(".local.json"):
        for path, _ in written_secrets(document.data):
            message = (
                "this looks like a credential, so the file is not committed; move it to the .local.json file"
            )
            document.report(path, message, "warning")
