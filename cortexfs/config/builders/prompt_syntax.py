"""A prompt file as a tree: frontmatter, text, and `@block`, `@fill` and `@if` sections."""

import re
from collections.abc import Iterator

import msgspec

from cortexfs.config import frontmatter
from cortexfs.config.problems import InvalidError, Problem

_MAX_NESTING = 20
_TAG = r"@(?:(block|fill|if)\([ \t]*(!?[\w-]+)[ \t]*\)|end(block|fill|if)\b)"
# A tag on a line of its own takes that line with it.
_TAGS = rf"^[ \t]*+{_TAG}[ \t]*(?:\n|\Z)|{_TAG}"


class Span(msgspec.Struct, frozen=True):
    file: str
    line: int
    text: str


class Section(msgspec.Struct, frozen=True):
    file: str
    line: int
    kind: str
    name: str
    body: list["Span | Section"] = []


class PromptFile(msgspec.Struct, frozen=True):
    path: str
    variables: dict[str, str] | None
    """None when there is no frontmatter."""
    body: str
    first_line: int


def split(path: str, text: str) -> PromptFile:
    match = re.match(frontmatter.PATTERN, text, re.DOTALL | re.MULTILINE)
    variables = _variables(path, match[1], text.count("\n", 0, match.start(1)) + 1) if match else None
    if match is None or variables is None:
        return PromptFile(path, None, text, 1)
    return PromptFile(path, variables, text[match.end() :], match[0].count("\n") + 1)


def unread_syntax(path: str, written: str, expanded: str) -> Iterator[Problem]:
    """A slip in the frontmatter makes plain text of the whole file, which the model would get as it is."""
    if expanded != written.strip() or not ("@" in written or "extends" in written):
        return
    if found := re.search(r"^@(block|fill|if)\(|\A\s*-+\s+extends\b", written, re.MULTILINE):
        message = (
            "the file is taken as written, since it has no frontmatter: `key: value` between two --- lines"
        )
        yield Problem("warning", path, message, written.count("\n", 0, found.end()) + 1)


def parse(file: PromptFile) -> list[Span | Section]:
    opened = [Section(file.path, 0, "", "")]
    line, seen = file.first_line, 0
    for match in re.finditer(_TAGS, file.body, re.MULTILINE):
        opened[-1].body.append(Span(file.path, line, file.body[seen : match.start()]))
        if opened[-1].kind == "if":
            _refuse_else(Span(file.path, line, file.body[seen : match.start()]), opened[-1].name)
        line += file.body.count("\n", seen, match.start())
        kind, name, closes = match.group(1, 2, 3) if match[1] or match[3] else match.group(4, 5, 6)
        if kind:
            if len(opened) > _MAX_NESTING:
                raise _error(file.path, line, f"sections are nested more than {_MAX_NESTING} deep")
            opened[-1].body.append(section := Section(file.path, line, kind, name))
            opened.append(section)
        elif (last := opened.pop()).kind != closes:
            due = f"; @{last.kind}({last.name}) from line {last.line} is still open" if last.kind else ""
            raise _error(file.path, line, f"@end{closes} has no @{closes} to close{due}")
        line, seen = line + match[0].count("\n"), match.end()
    if (last := opened[-1]).kind:
        raise _error(file.path, last.line, f"@{last.kind}({last.name}) is never closed; add @end{last.kind}")
    return [*last.body, Span(file.path, line, file.body[seen:])]


def _refuse_else(span: Span, test: str) -> None:
    """Read as text, it would keep both branches or neither."""
    if found := re.search(r"(?<!\S)@else\b", span.text):
        opposite = test[1:] if test.startswith("!") else f"!{test}"
        line = span.line + span.text.count("\n", 0, found.start())
        raise _error(span.file, line, f"there is no @else; write @endif, then @if({opposite})")


def _variables(path: str, text: str, first_line: int) -> dict[str, str] | None:
    """The frontmatter's values, all as text. None for prose between two horizontal rules."""
    from ruamel.yaml import YAML, MappingNode, ScalarNode
    from ruamel.yaml.error import YAMLError

    if len(text) > frontmatter.LARGEST:
        raise _error(path, first_line, f"the frontmatter is longer than {frontmatter.LARGEST:,} characters")
    try:
        root = YAML(typ="base", pure=True).compose(text)
    except (YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        reason = getattr(error, "problem", None) or "it cannot be parsed"
        message = f"the frontmatter is not valid YAML: {reason}; put a value with : or # in quotes"
        raise _error(path, first_line + (mark.line if mark else 0), message) from None
    if root is None:
        return {}
    if not isinstance(root, MappingNode):
        return None
    # Lists and mappings, such as a note's tags, are there for other tools.
    values = {}
    for key, value in root.value:
        if isinstance(key, ScalarNode) and isinstance(value, ScalarNode):
            if key.value in values:
                raise _error(path, first_line + key.start_mark.line, f"`{key.value}` appears twice; keep one")
            values[key.value] = value.value
        elif key.value == "extends":
            raise _error(path, first_line + key.start_mark.line, "`extends` must name one file")
    return values


def _error(path: str, line: int, message: str) -> InvalidError:
    return InvalidError(Problem("error", path, message, line))
