"""What one step said, as conditions read it: its additions to the artifact and its final reply."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain

from msgspec import Struct

_FENCE = re.compile(r"\s*((?:(?:[-*+]|\d+[.)])\s+)*)(`{3,}|~{3,})(.*)")
_ITEM = r"\s*(?:[-*+]|\d+[.)])\s"
_ASIDES = {"<!--": "-->", "<think>": "</think>", "<thinking>": "</thinking>"}
"""Some models put their reasoning into the reply, between such tags."""
_ELEMENTS = "pre|code|samp|kbd|tt|textarea|script|style|blockquote|q|del|s|strike|ul|ol|think|thinking"
"""HTML's ways to write code, quotes, deletions and lists, and reasoning that starts within a line."""
_MARKUP = rf"(?i)(?<!`)(`+)[^`]+\1|(?P<ticks>`+)|<!--|-->|<(?P<end>/?)(?P<name>{_ELEMENTS})(?![^\s>])"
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
    lines = _spoken(text) if re.match(_ITEM, marker) else _unlisted(_spoken(text))
    return sum(marker in line and line.strip(_DECORATION) == bare for line in lines)


def _unlisted(lines: Iterable[str]) -> Iterator[str]:
    """The lines outside lists. An item goes on for as long as its lines are indented."""
    listed = False
    for line in lines:
        listed = bool(re.match(_ITEM, line)) or (listed and line[:1] in ("", " ", "\t"))
        if not listed:
            yield line


def _spoken(text: str) -> list[str]:
    """The lines outside code, HTML quotes, comments and reasoning."""
    spoken: list[str] = []
    opened: Counter[str] = Counter()
    indented = False
    lines = iter(text.splitlines())
    for line in lines:
        fence, start = _FENCE.fullmatch(line), line.lstrip()
        after_gap = bool(spoken) and not spoken[-1].strip()
        indented = line.expandtabs(4).startswith("    ") and (indented or after_gap)
        if fence and not (fence[2][0] == "`" and "`" in fence[3]):
            next((later for later in lines if _closes(later, fence)), None)
            continue
        quoted = opened.total() > 0
        if closer := next((end for tag, end in _ASIDES.items() if start.startswith(tag)), None):
            last = next((later for later in chain([line], lines) if closer in later), "")
            rest = last.partition(closer)[2]
        elif not quoted and (start.startswith("</think>") or line.rstrip().endswith("</think>")):
            # A chat template may have opened it before the reply began.
            spoken, rest = [], line.partition("</think>")[2]
        else:
            rest, quoted = line, (quoted and bool(start)) or indented or not (spoken or start)
        if not quoted:
            spoken.append(rest)
        _follow_markup(rest, opened)
    return spoken


def _follow_markup(line: str, opened: Counter[str]) -> None:
    """Count what is still open after this line. Tags inside a code span or a comment are only text."""
    if not line.strip():
        opened["`"] = 0  # A code span ends with its paragraph.
    for found in re.finditer(_MARKUP, line):
        if found[0] in ("<!--", "-->"):
            opened["<!--"] = int(found[0] == "<!--")
        elif opened["<!--"]:
            continue
        elif found["ticks"]:
            opened["`"] ^= 1
        elif name := found["name"]:
            opened[name.lower()] = max(0, opened[name.lower()] + (-1 if found["end"] else 1))


def _closes(line: str, opening: re.Match[str]) -> bool:
    """A fence that is indented further belongs to the quoted code."""
    fence = _FENCE.fullmatch(line)
    if fence is None or fence[1] or fence[3].strip():
        return False
    return fence[2].startswith(opening[2]) and fence.start(2) < opening.start(2) + 4
