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
_GENERATED = r"(?=.*\d)[\w.+/=%-]{20,}"
"""Outside those maps a name says less: `eos_token` and `--sort-key` hold no secret."""


def written_secrets(data: object) -> Iterator[tuple[FieldPath, str]]:
    """Credentials that are written out, with their places."""
    for path, name, text in _credentials(data, ()):
        value = text.removeprefix("Bearer ")
        in_map = path[1:] and path[-2] in _MAPS and name == path[-1]
        if "${" not in text and is_secret(name, value) and (in_map or re.fullmatch(_GENERATED, value)):
            yield path, value


def named_secrets(data: object) -> set[str]:
    """The variables that credentials are taken from, written `${NAME}`."""
    return {name for _, _, text in _credentials(data, ()) for name in re.findall(r"\$\{(\w+)", text)}


def is_variable_name(text: str) -> bool:
    """Many keys would do as a name, but for their long run of generated characters."""
    runs = (run for run in text.split("_") if len(run) >= 24 and not run.isupper())
    return re.fullmatch(r"[A-Za-z_]\w{0,63}", text) is not None and not any(runs)


def _credentials(data: object, path: FieldPath, label: str = "") -> Iterator[tuple[FieldPath, str, str]]:
    """Values under a name that suggests a credential: a field's, a flag's or an address's parameter's."""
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
        yield from ((path, name, value) for name, value in named if is_secret_name(name))


def warn_of_secrets(document: Document) -> None:
    if not document.file.endswith(".local.json"):
        for path, _ in written_secrets(document.data):
            message = (
                "this looks like a credential, so the file is not committed; move it to the .local.json file"
            )
            document.report(path, message, "warning")
