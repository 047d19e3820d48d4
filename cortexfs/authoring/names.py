"""How an editable file is named: `coder`, `agent/coder` or `prompt/directives/coder.md`."""

import posixpath
import re
from typing import Literal

from cortexfs.config.library import Library
from cortexfs.config.problems import suggestion
from cortexfs.config.source import DEFINITIONS, KINDS, NAME_RULE, definition_at, is_name, path_of
from cortexfs.errors import CortexError, NotFoundError
from cortexfs.home.model import Shape

EditableKind = Literal["agent", "template", "shell", "prompt"]
_BY_PREFERENCE: tuple[EditableKind, ...] = ("template", "agent", "shell", "prompt")


class Ref(Shape, frozen=True):
    kind: EditableKind
    name: str

    def __str__(self) -> str:
        return f"{self.kind}/{self.name}"

    @property
    def path(self) -> str:
        """Relative to the Home. A name that would lead elsewhere is refused."""
        parts = self.name.split("/") if self.kind == "prompt" else [self.name]
        if not all(map(is_name, parts)) or len(parts) > 8:
            raise CortexError(f'"{self.name[:120]}" cannot name a file here: {NAME_RULE}.')
        return posixpath.join("prompts", *parts) if self.kind == "prompt" else path_of(self.kind, self.name)

    @classmethod
    def at(cls, path: str) -> "Ref | None":
        if found := definition_at(path):
            return cls(*found)
        return cls("prompt", path.removeprefix("prompts/")) if path.startswith("prompts/") else None


def qualified(text: str) -> Ref | None:
    """The file that `KIND/NAME` or its path in a Home stands for, whether or not it exists."""
    if path := re.search(rf"(?:^|/){DEFINITIONS}/(.+)|^(?:/.*/)?(prompts/.+)", text):
        text = path[1] or path[2]
    prefix, slash, name = text.partition("/")
    kind = next((kind for kind in _BY_PREFERENCE if slash and prefix in (kind, f"{kind}s")), None)
    return kind and named(kind, name)


def named(kind: EditableKind, name: str) -> Ref:
    """A definition may be named by its file."""
    return Ref(kind, name if kind == "prompt" else name.removesuffix(".json"))


def find(library: Library, text: str, *, changing: bool = False) -> Ref:
    """What a name stands for. If several share it: the template, or an error when it is to be changed."""
    if ref := qualified(text):
        return ref
    text = text.removesuffix(".json")
    found = [Ref(kind, text) for kind in _BY_PREFERENCE if kind != "prompt" and library.has(kind, text)]
    if not found and re.fullmatch(r"(.*/)?(settings|profiles)(\.local)?", text):
        raise CortexError(
            f"{text}.json is no definition. Edit it in the Home's config/ folder; "
            "`cortexfs template validate` with no name checks it."
        )
    if not found:
        known = sorted({name for kind in KINDS for name in library.source.names(kind)})
        hint = suggestion(text, known) or "; `cortexfs template list` shows what there is"
        raise NotFoundError(f'There is no template, agent or shell "{text}"{hint}')
    if changing and len(found) > 1:
        raise CortexError(f'"{text}" could mean {" or ".join(map(str, found))}. Say which.')
    return found[0]
