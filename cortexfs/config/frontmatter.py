"""Markdown with YAML frontmatter, as skills and agents are written for Claude Code."""

import json
import re

LARGEST = 64_000
PATTERN = r"\s*---[ \t]*\n(.*?)^---[ \t]*(?:\n|\Z)"
_DESCRIPTION = r"^description:[ \t]*+(?![\"'|>\n])(.*?)(?=^(?:{})[ \t]*:|\Z)"
_KEYS = (
    "name|tools|disallowedTools|model|color|permissionMode|maxTurns|skills|mcpServers|hooks|memory"
    "|allowed-tools|argument-hint|disable-model-invocation|user-invocable|license|metadata|version"
)


def split(text: str) -> tuple[dict[str, object] | None, str]:
    """The fields, if there is frontmatter, and the text after it. Raises `ValueError` with the flaw."""
    match = re.match(PATTERN, text, re.DOTALL | re.MULTILINE)
    return (_fields(match[1]), text[match.end() :].strip()) if match else (None, text.strip())


def text_field(fields: dict[str, object], key: str) -> str:
    if not isinstance(value := fields.get(key, ""), str):
        raise ValueError(f"`{key}` must be text; put it in quotes")
    return value.strip()


def _fields(frontmatter: str) -> dict[str, object]:
    """Descriptions are commonly prose with colons in it, which Claude Code accepts and YAML does not."""
    if len(frontmatter) > LARGEST:
        raise ValueError(f"its frontmatter is longer than {LARGEST:,} characters")
    try:
        return _mapping(frontmatter)
    except ValueError:
        prose = re.compile(_DESCRIPTION.format(_KEYS), re.DOTALL | re.MULTILINE)
        return _mapping(prose.sub(_quoted, frontmatter, count=1))


def _quoted(description: re.Match[str]) -> str:
    return f"description: {json.dumps(description[1].strip(), ensure_ascii=False)}\n"


def _mapping(text: str) -> dict[str, object]:
    from ruamel.yaml import YAML
    from ruamel.yaml.error import YAMLError

    try:
        fields = YAML(typ="base", pure=True).load(text) or {}
    except (YAMLError, RecursionError) as error:
        raise ValueError(f"its frontmatter is not YAML: {getattr(error, 'problem', error)}") from error
    if not isinstance(fields, dict):
        raise ValueError("its frontmatter has no keys")
    return fields
