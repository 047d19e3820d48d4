"""What is wrong with a hand-edited file, and where."""

from collections.abc import Collection, Iterable
from typing import Literal

from cortexfs.errors import CortexError
from cortexfs.home.model import Shape

Severity = Literal["error", "warning"]
FieldPath = tuple[str | int, ...]

_MAX_SHOWN = 10


class Problem(Shape, frozen=True):
    severity: Severity
    file: str
    """Relative to the Home, when it lies there."""
    message: str
    line: int | None = None
    field: str | None = None

    def __str__(self) -> str:
        place = f"{self.file}:{self.line}" if self.line else self.file
        return ": ".join(filter(None, (place, self.field, self.message)))


class InvalidError(CortexError):
    """A hand-edited file cannot be used as it is."""

    reason = "invalid"

    def __init__(self, *problems: Problem) -> None:
        lines = [str(problem) for problem in problems[:_MAX_SHOWN]]
        if len(problems) > _MAX_SHOWN:
            lines.append(f"… and {len(problems) - _MAX_SHOWN} more")
        super().__init__("\n".join(lines))
        self.problems = problems


def errors_in(problems: Iterable[Problem]) -> tuple[Problem, ...]:
    return tuple(problem for problem in problems if problem.severity == "error")


def field_name(path: FieldPath) -> str:
    """A path as people write it: `transitions[1].to`."""
    return "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in path).removeprefix(".")


def closest(name: str, known: Iterable[str], likeness: float = 0.7) -> str | None:
    from difflib import get_close_matches

    folded = {candidate.lower(): candidate for candidate in known}
    matches = get_close_matches(name.lower()[:100], folded, n=1, cutoff=likeness)
    return folded[matches[0]] if matches else None


def suggestion(name: str, known: Iterable[str]) -> str:
    """The end of a sentence about an unknown name: the likely one, or else the choices if they are few."""
    choices = list(known)
    if match := closest(name, choices):
        return f'; did you mean "{match}"?'
    return f"; choose from {', '.join(choices)}" if 0 < len(choices) <= 12 else ""


def field_hint(key: str, known: Collection[str]) -> str:
    """The end of a sentence about an unknown field that looks like a known one, else nothing."""
    outer, dot, inner = key.partition(".")
    if dot and outer in known:
        return f'; nest it: "{outer}": {{"{inner}": …}}'
    return f'; did you mean "{match}"?' if (match := closest(key, known, 0.8)) else ""
