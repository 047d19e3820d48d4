"""The `{{variables}}` of a prompt, which are checked when it is loaded and filled in at each step."""

import re
import time
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from functools import lru_cache

from msgspec.structs import replace

from cortexfs.config.definitions import Agent
from cortexfs.config.problems import Severity, suggestion

TIME = "currentDateTime"
"""The one variable that directives and system prompts know."""
OF_A_STEP = (
    "input",
    "userMessage",
    "previousOutput",
    "artifactPath",
    "modifiedFiles",
    "modifiedFilesWithDiff",
    TIME,
)

_Piece = tuple[str, str]
"""A variable's name, or none for plain text, and its spelling."""
Flaw = tuple[str, str, Severity]
"""A tag as it is spelt, and what is wrong with it."""

_TAG = re.compile(r"\{\{\s*(?:#if\s+(?P<test>\w+)|(?P<close>/if)|(?P<name>\w+))\s*\}\}")


def variables_in(text: str) -> set[str]:
    """Those that the text fills in or tests."""
    return {tag["test"] or tag["name"] for tag in _TAG.finditer(text) if not tag["close"]}


def render(text: str, values: Mapping[str, str]) -> str:
    """Substitute in one pass, so that braces inside a value stay text. Unknown names stay as written."""
    return "".join([values.get(name, written) for name, written in _kept(text, values)])


def placed(text: str, values: Mapping[str, str]) -> set[str]:
    """The variables that `render` fills in: those that no `{{#if}}` leaves out."""
    return {name for name, _ in _kept(text, values) if name}


def now() -> str:
    return _local_time(int(time.time()))


@lru_cache(maxsize=1)
def _local_time(second: int) -> str:
    return datetime.fromtimestamp(second, UTC).astimezone().isoformat()


def with_time(text: str, moment: str) -> str:
    return _TAG.sub(lambda tag: moment if tag["name"] == TIME else tag[0], text) if TIME in text else text


def dated(agent: Agent, moment: str) -> Agent:
    """The agent with the time in its system prompt: the same object, if that has no place for it."""
    if agent.system_prompt and (text := with_time(agent.system_prompt, moment)) != agent.system_prompt:
        return replace(agent, system_prompt=text)
    return agent


def step_prompt_flaws(text: str) -> Iterator[Flaw]:
    opened: list[str] = []
    for tag in _TAG.finditer(text):
        if name := tag["test"]:
            opened.append(tag[0])
            if name not in OF_A_STEP:
                yield tag[0], f"tests no variable, so it never holds{suggestion(name, OF_A_STEP)}", "warning"
        elif tag["close"] and opened:
            opened.pop()
        elif tag["name"] not in OF_A_STEP and not (opened and tag["name"] == "else"):
            yield _unknown(tag, OF_A_STEP)
    if opened:
        yield opened[-1], "is never closed; add {{/if}}", "error"


def directive_flaws(text: str) -> Iterator[Flaw]:
    """Also those of a system prompt."""
    return (_unknown(tag, (TIME,)) for tag in _TAG.finditer(text) if tag["name"] != TIME)


def _unknown(tag: re.Match[str], known: Sequence[str]) -> Flaw:
    hint = suggestion(tag["name"], known) if tag["name"] else ""
    return tag[0], f"is not a variable here and stays as written{hint}", "warning"


def _kept(text: str, values: Mapping[str, str]) -> Sequence[_Piece]:
    if "#if" not in text:
        return _pieces(text, frozenset())
    return _pieces(text, frozenset(name for name, value in values.items() if value.strip()))


@lru_cache(maxsize=256)
def _pieces(text: str, filled: frozenset[str]) -> Sequence[_Piece]:
    """What the conditions keep, in order, when just these variables have a value."""
    pieces: list[_Piece] = []
    holds: list[bool] = []
    position = 0
    for tag in _TAG.finditer(text):
        if all(holds):
            pieces.append(("", text[position : tag.start()]))
        position = tag.end()
        if tag["test"]:
            holds.append(tag["test"] in filled)
        elif holds and tag["close"]:
            holds.pop()
        elif holds and tag["name"] == "else":
            holds[-1] = not holds[-1]
        elif all(holds):
            pieces.append((tag["name"] or "", tag[0]))
    return (*pieces, ("", text[position:])) if all(holds) else pieces
