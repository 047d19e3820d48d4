"""Between Slack's markup and plain text. No I/O."""

import re

MAX_LENGTH = 3000
"""Of one escaped piece, in UTF-16 units. It is the most that a section block takes."""

_ESCAPES = {"&": "&amp;", "<": "&lt;", ">": "&gt;"}
_LINK = re.compile(r"<([^<>|]*)(?:\|([^<>]*))?>")


def escape(text: str) -> str:
    """Every mention and link needs a `<`, so none can come of the result."""
    return text.translate(str.maketrans(_ESCAPES))


def plain(markup: str) -> str:
    """What the user typed, before Slack marked up its links and mentions."""
    text = _LINK.sub(_typed, markup)
    return text.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")


def _typed(link: re.Match[str]) -> str:
    target, label = link[1], link[2]
    if target[:1] in ("@", "#", "!"):
        return target[0].replace("!", "@") + (label or target[1:]).lstrip("@")
    # Slack takes a file's name, such as setup.py, for an address.
    is_automatic = label and target.removeprefix("http://").removeprefix("mailto:") == label
    return label if is_automatic or target == label else f"{label} ({target})" if label else target


def split(text: str) -> list[str]:
    """Pieces that join to the text again, cut at a line's end where one is near."""
    pieces, start, length = [], 0, 0
    for index, character in enumerate(text):
        if length + _length(character) > MAX_LENGTH:
            cut = text.rfind("\n", (start + index) // 2, index) + 1 or index
            pieces.append(text[start:cut])
            start, length = cut, sum(map(_length, text[cut:index]))
        length += _length(character)
    return [*pieces, text[start:]]


def _length(character: str) -> int:
    return len(_ESCAPES.get(character, character)) + (character > "\uffff")
