"""The agents in a workspace's `.claude/agents/`: Markdown files with frontmatter, written for Claude Code."""

import json
import logging
import re
from pathlib import Path

from cortexfs.config.definitions import Agent, PermissionRule

_LARGEST_FILE = 1 << 20
_LARGEST_FRONTMATTER = 64_000
_FRONTMATTER = r"\s*---[ \t]*\n(.*?)^---[ \t]*(?:\n|\Z)"
_DESCRIPTION = r"^description:[ \t]*+(?![\"'|>\n])(.*?)(?=^(?:{})[ \t]*:|\Z)"
_KEYS = "name|tools|disallowedTools|model|color|permissionMode|maxTurns|skills|mcpServers|hooks|memory"
_TOOL = r"([^\s,(]+)(?:\(([^)]*)\))?"


def workspace_agents(workspace: Path) -> dict[str, Agent]:
    agents = {}
    for file in sorted((workspace / ".claude" / "agents").rglob("*.md")):
        try:
            if agent := _read_agent(file, workspace):
                agents[agent.name] = agent
        except (OSError, ValueError) as error:
            logging.getLogger(__name__).warning("The agent in %s is left out: %s", file, error)
    return agents


def _read_agent(file: Path, workspace: Path) -> Agent | None:
    """None for a file without frontmatter, such as a README."""
    if not file.resolve().is_relative_to(workspace) or file.stat().st_size > _LARGEST_FILE:
        raise ValueError("it is larger than 1 MiB, or a link that leaves the workspace")
    text = file.read_text(encoding="utf-8-sig")
    if (match := re.match(_FRONTMATTER, text, re.DOTALL | re.MULTILINE)) is None:
        return None
    fields = _fields(match[1])
    tools = "*" if fields.get("tools", "") == "" else fields["tools"]
    # Leaving out a tool that was limited by a pattern, as in `Bash(git *)`, never grants more than was meant.
    granted = tuple(name for name, pattern in _tools(tools) if not pattern)
    return Agent(
        name=_text(fields, "name") or file.stem,
        description=_text(fields, "description"),
        system_prompt=text[match.end() :].strip() or None,
        tools=None if "*" in granted else granted,
        mode="subagent",
        permissions=tuple(
            PermissionRule(name, "deny", re.sub(r":\*$", "*", pattern) or "*")
            for name, pattern in _tools(fields.get("disallowedTools", ""))
        ),
    )


def _fields(frontmatter: str) -> dict[str, object]:
    """Descriptions are commonly prose with colons in it, which Claude Code accepts and YAML does not."""
    if len(frontmatter) > _LARGEST_FRONTMATTER:
        raise ValueError(f"its frontmatter is longer than {_LARGEST_FRONTMATTER:,} characters")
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


def _text(fields: dict[str, object], key: str) -> str:
    if not isinstance(value := fields.get(key, ""), str):
        raise ValueError(f"`{key}` must be text; put it in quotes")
    return value.strip()


def _tools(value: object) -> list[tuple[str, str]]:
    """Each tool's name, and the pattern in parentheses after it."""
    items = value if isinstance(value, list) else [value]
    if not all(isinstance(item, str) for item in items):
        raise ValueError("tools must be given as a list of names, or as names with commas between them")
    return re.findall(_TOOL, ",".join(map(str, items)))
