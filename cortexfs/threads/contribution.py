"""What one step said, as conditions read it: its additions to the artifact and its final reply."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain

from msgspec import Struct

_FENCE = re.compile(r"\s*((?:(?:[-*+]|\d+[.)])\s+)*)(`{3,}|~{3,})(.*)")
_ITEM = r"\s*(?:[-*+]|\d+[.)])\s"
_ASIDES = {"<!--": "-->", "<think>": "</think>", "<thinking>": "</thinking>"}
"""Some models put their reasoning into the reply, between such tags."""
_ELEMENTS = "pre|code|samp|kbd|tt|textarea|script|style|blockquote|q|del|s|strike|ul|ol"
"""HTML's ways to write code, quotes, deletions and lists."""
_MARKUP = rf"""(?imsx)
    # A code span ends within its paragraph. Each length of opening can cost a pass over that.
    (?<!`) (`{{1,6}}) (?!`) (?:(?!\n\s*\n).)+? (?<!`) \1 (?!`)
  | <!-- .*? (?:-->|\Z) | <(think|thinking)> .*? (?:</\2>|\Z)
  | (?P<first>^[ \t]*)? <(?P<end>/?) (?P<name>{_ELEMENTS}) (?![^\s>]) (?P<last>>[ \t]*$)?
"""
_DECORATION = "*_ \t\u00a0\u3000"


class Contribution(Struct, frozen=True):
    before: str
    """The artifact as the step found it."""
    after: str
    """The artifact as the step left it."""
    replies: tuple[str, ...]
    """The final reply, then the answer if the agent was asked to be clear."""

    @property
    def added(self) -> str:
        """The lines that the step added to the artifact."""
        if self._appended:
            return self.after[len(self.before) :]
        return "\n".join(_beyond(self.after.splitlines(), self.before.splitlines()))

    def text(self, *, whole_artifact: bool = False) -> str:
        parts = (self.after if whole_artifact else self.added, *self.replies)
        return "\n".join(line for part in parts for line in part.splitlines())

    def mentions(self, marker: str) -> bool:
        return marker in self.added or any(marker in reply for reply in self.replies)

    def gives(self, marker: str, *, whole_artifact: bool = False) -> bool:
        """Whether the marker stands on a line of its own, outside code, quotes, comments and reasoning."""
        if any(_count(marker, reply) for reply in self.replies):
            return True
        if whole_artifact:
            return _count(marker, self.after) > 0
        if self._appended:
            return _count(marker, self.added) > 0
        # After a rewrite the added lines have lost their context, so the file as a whole must agree.
        return _count(marker, self.added) > 0 and _count(marker, self.after) > _count(marker, self.before)

    @property
    def _appended(self) -> bool:
        if not self.after.startswith(self.before):
            return False
        seam = len(self.before)
        return self.before[-1:] in ("", "\n") or self.after[seam : seam + 1] in ("", "\r", "\n")


def _beyond(lines: Iterable[str], old: Iterable[str]) -> Iterator[str]:
    unmatched = Counter(old)
    for line in lines:
        if unmatched[line]:
            unmatched[line] -= 1
        else:
            yield line


def _count(marker: str, text: str) -> int:
    if marker not in text:
        return 0
    bare = marker.strip(_DECORATION)
    spoken = _unindented(_unquoted(_unfenced(text)))
    lines = spoken if re.match(_ITEM, marker) else _unlisted(spoken)
    return sum(marker in line and line.strip(_DECORATION) == bare for line in lines)


def _unlisted(lines: Iterable[str]) -> Iterator[str]:
    """The lines outside lists. An item goes on for as long as its lines are indented."""
    listed = False
    for line in lines:
        listed = bool(re.match(_ITEM, line)) or (listed and line[:1] in ("", " ", "\t"))
        if not listed:
            yield line


def _unindented(lines: Iterable[str]) -> Iterator[str]:
    """The lines outside indented code."""
    may_be_code = False
    for line in lines:
        if not (may_be_code and line.expandtabs(4).startswith("    ")):
            may_be_code = not line.strip()
            yield line


def _unquoted(lines: list[str]) -> Iterator[str]:
    """The lines that start outside code spans, comments and HTML quotes."""
    text = "\n".join(lines)
    spans, start, covered = sorted(_quotes(text), reverse=True), 0, 0
    for line in lines:
        while spans and spans[-1][0] < start:
            covered = max(covered, spans.pop()[1])
        if covered <= start or not line.strip():
            yield line
        start += len(line) + 1


def _quotes(text: str) -> Iterator[tuple[int, int]]:
    """Their starts and ends. Within a sentence, a tag that has no partner is only mentioned."""
    opened: defaultdict[str, list[re.Match[str]]] = defaultdict(list)
    for found in re.finditer(_MARKUP, text):
        if found["name"] is None:
            yield found.span()
            continue
        waiting = opened[found["name"].lower()]
        if not found["end"]:
            waiting.append(found)
        elif waiting:
            yield waiting.pop().start(), found.end()
        elif found["first"] is not None or found["last"]:
            yield -1, found.end()
    yield from ((tag.start(), len(text)) for tag in chain(*opened.values()) if tag["first"] is not None)


def _unfenced(text: str) -> list[str]:
    """The lines outside fenced code, and outside comments and reasoning that start a line."""
    kept: list[str] = []
    lines = iter(text.splitlines())
    for line in lines:
        fence, start = _FENCE.fullmatch(line), line.lstrip()
        if fence and not (fence[2][0] == "`" and "`" in fence[3]):
            next((later for later in lines if _closes(later, fence)), None)
        elif closer := next((end for tag, end in _ASIDES.items() if start.startswith(tag)), None):
            last = next((later for later in chain([line], lines) if closer in later), "")
            kept.append(last.partition(closer)[2])
        elif start.startswith("</think>") or line.rstrip().endswith("</think>"):
            # A chat template may have opened it before the reply began.
            kept = [line.partition("</think>")[2]]
        elif kept or start:
            kept.append(line)
    return kept


def _closes(line: str, opening: re.Match[str]) -> bool:
    """A fence that is indented further belongs to the quoted code."""
    fence = _FENCE.fullmatch(line)
    if fence is None or fence[1] or fence[3].strip():
        return False
    return fence[2].startswith(opening[2]) and fence.start(2) < opening.start(2) + 4
