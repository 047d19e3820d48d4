"""The Skill tool: instructions in `SKILL.md` files, listed by description and loaded on demand."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta

from cortexfs.config import frontmatter
from cortexfs.errors import CortexError
from cortexfs.home.paths import Home
from cortexfs.tools.base import Arguments, Tool, ToolContext, ToolError, ToolResult
from cortexfs.tools.events import SkillLoaded
from cortexfs.tools.text_files import decode

LARGEST_SKILL = 200_000
LONGEST_DESCRIPTION = 1024


@dataclass(frozen=True)
class Skill:
    name: str
    description: str
    body: str
    path: Path
    content: bytes


class Load(Arguments, frozen=True):
    skill: Annotated[str, Meta(description="Its name.")]
    args: Annotated[str, Meta(description="Stands in for $ARGUMENTS in the skill.")] = ""


def skill_tools(home: Home, plugin_dirs: Iterable[str]) -> list[Tool[Any]]:
    """The tool, if these folders hold any skill. Of two with one name, the earlier folder's counts."""
    skills: dict[str, Skill] = {}
    for folder in plugin_dirs:
        for skill in find_skills(home.root / os.path.expanduser(folder)):
            skills.setdefault(skill.name, skill)

    async def load(arguments: Load, context: ToolContext) -> ToolResult:
        skill = skills.get(arguments.skill) or skills.get(arguments.skill.lstrip("/").rpartition(":")[2])
        if skill is None:
            raise ToolError(f"There is no skill {arguments.skill}. The skills are: {', '.join(skills)}.")
        log, digest = context.log, hashlib.sha256(skill.content).hexdigest()
        loaded = SkillLoaded(
            log.session, log.run, skill.name, digest, log.tree.bodies.put_chunks(skill.content)
        )
        body = skill.body.replace("$ARGUMENTS", arguments.args)
        return ToolResult(f"The files of this skill are in {skill.path.parent}\n\n{body}", events=(loaded,))

    listing = "".join(f"\n- {skill.name}: {skill.description}" for skill in skills.values())
    description = f"Load a skill's instructions before you begin work that it covers. The skills:{listing}"
    return [Tool("Skill", description, Load, load, read_only=True, limit=2 * LARGEST_SKILL)] if skills else []


def find_skills(plugin: Path) -> Iterator[Skill]:
    for pattern in ("SKILL.md", "*/SKILL.md", "skills/*/SKILL.md"):
        for path in sorted(filter(Path.is_file, plugin.glob(pattern))):
            status = path.stat()
            if status.st_size > LARGEST_SKILL:
                raise CortexError(
                    f"{path} is larger than {LARGEST_SKILL:,} bytes. Move parts into files beside it."
                )
            yield _parse(path, path.read_bytes())


@lru_cache(maxsize=256)
def _parse(path: Path, content: bytes) -> Skill:
    try:
        if (file := decode(content)) is None:
            raise ValueError("it is not text")
        fields, body = frontmatter.split(file.plain)
        name, description = (frontmatter.text_field(fields or {}, key) for key in ("name", "description"))
    except ValueError as error:
        raise CortexError(f"The skill {path} cannot be used: {error}.") from None
    summary = " ".join((description or body.partition("\n")[0]).split())[:LONGEST_DESCRIPTION]
    return Skill(name or path.parent.name, summary, body, path, content)
