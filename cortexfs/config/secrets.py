"""Credentials written into a settings or profiles file, which must not reach a record or a commit."""

import re
from collections.abc import Iterator

from cortexfs.config.documents import Document
from cortexfs.config.problems import FieldPath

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
_SECRET_NAME = r"(?i)(key|token|secret|password|authorization|credentials?)$"
MIN_LENGTH = 12


def written_secrets(data: object, path: FieldPath = ()) -> Iterator[tuple[FieldPath, str]]:
    """Literal values of environment variables and headers whose names suggest a credential."""
    if isinstance(data, dict | list):
        for key, item in data.items() if isinstance(data, dict) else enumerate(data):
            yield from written_secrets(item, (*path, key))
    elif isinstance(data, str) and len(path) > 1 and path[-2] in _MAPS and "${" not in data:
        value = data.removeprefix("Bearer ")
        if len(value) >= MIN_LENGTH and re.search(_SECRET_NAME, str(path[-1])):
            yield path, value


def warn_of_secrets(document: Document) -> None:
    if not document.file.endswith(".local.json"):
        for path, _ in written_secrets(document.data):
            message = (
                "this looks like a credential, so the file is not committed; move it to the .local.json file"
            )
            document.report(path, message, "warning")
