"""Running a template on scripted replies. It uses the engine's own decisions, and no model, tool or hook."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, repeat, zip_longest
from typing import Annotated, TypeVar

from msgspec import Meta

from cortexfs.config.definitions import Convergence, Endpoint, Template
from cortexfs.config.graph import distances
from cortexfs.config.problems import suggestion
from cortexfs.errors import CortexError
from cortexfs.home.model import Model, Shape
from cortexfs.threads.contribution import Contribution
from cortexfs.threads.events import Check, Decision, Ending, Move
from cortexfs.threads.transitions import AskPerson, Evidence, Progress, RunCommand, convergence_after, decide

T = TypeVar("T")
MAX_STEPS = 2000
MAX_ARTIFACT = 1 << 20


class Reply(Model, frozen=True, forbid_unknown_fields=True):
    text: str = ""
    artifact: str = ""
    """What the step appends to the artifact."""


class Expectation(Model, frozen=True, forbid_unknown_fields=True):
    path: tuple[str, ...] | None = None
    stop_reason: str | None = None
    exit_code: int | None = None


class Script(Model, frozen=True, forbid_unknown_fields=True):
    """What happens in a rehearsal. In each list the last item repeats, and what is left out succeeds."""

    replies: dict[str, Annotated[tuple[str | Reply, ...], Meta(min_length=1)]] = {}
    """By `agent` or `agent:stage`."""
    checks: dict[str, Annotated[tuple[int, ...], Meta(min_length=1)]] = {}
    """Exit codes, by command."""
    approvals: tuple[bool, ...] = ()
    expect: Expectation = Expectation()


class RehearsedStep(Shape, frozen=True):
    step: str
    reply: str


class Rehearsal(Shape, frozen=True):
    passed: bool
    steps: tuple[RehearsedStep, ...]
    path: tuple[str, ...]
    stop_reason: str
    note: str
    exit_code: int
    """What a real run with these replies would exit with."""
    mismatches: tuple[str, ...]


def rehearse(template: Template, script: Script) -> Rehearsal:
    _check_names(template, script)
    stage = _Stage(template, script)
    counts: Counter[str] = Counter()
    approved = None
    move: Move | Ending = Move((template.entry,))
    while isinstance(move, Move):
        if len(stage.steps) >= MAX_STEPS:
            raise CortexError(
                f"The rehearsal was stopped after {MAX_STEPS} steps. Script replies that end it sooner."
            )
        approved = approved if move.approved is None else move.approved
        counts.update([move.repeat] if move.repeat else [])
        results = stage.play(move.at)
        move = stage.decide(move.at, results, Progress(len(stage.steps), counts=counts, approved=approved))
    path = tuple(step.step for step in stage.steps)
    mismatches = tuple(_mismatches(script.expect, path, move))
    return Rehearsal(
        not mismatches, tuple(stage.steps), path, move.reason, move.note, int(move.exit_code), mismatches
    )


class _Stage:
    def __init__(self, template: Template, script: Script) -> None:
        self.steps: list[RehearsedStep] = []
        self._template = template
        self._artifact = ""
        self._replies = {name: _endless(items) for name, items in script.replies.items()}
        self._checks = {command: _endless(codes) for command, codes in script.checks.items()}
        self._approvals = _endless(script.approvals or (True,))

    def play(self, at: tuple[Endpoint, ...]) -> list[Contribution]:
        gate = convergence_after(self._template, at)
        before, results = self._artifact, []
        for step in at:
            scripted = self._replies.get(str(step)) or self._replies.get(step.agent)
            given = next(scripted) if scripted else (gate and gate.marker) or "Done."
            reply = Reply(given) if isinstance(given, str) else given
            added = f"{reply.artifact}\n" if reply.artifact else ""
            self._artifact += added
            self.steps.append(RehearsedStep(str(step), reply.text))
            results.append(Contribution(before, before + added, (reply.text,)))
        if len(self._artifact) > MAX_ARTIFACT:
            raise CortexError("The rehearsal was stopped: its artifact has grown past 1 MiB.")
        return results

    def decide(
        self, at: tuple[Endpoint, ...], results: list[Contribution], progress: Progress
    ) -> Move | Ending:
        checks: dict[str, Check] = {}
        decision = None
        while True:
            match decide(self._template, Evidence(at, results, checks, decision), progress):
                case RunCommand(command=command):
                    checks[command] = Check(command, next(self._checks.get(command, repeat(0))))
                case AskPerson():
                    decision = Decision(next(self._approvals))
                case Move() | Ending() as outcome:
                    return outcome


def _endless(items: Sequence[T]) -> Iterator[T]:
    return chain(items, repeat(items[-1]))


def _check_names(template: Template, script: Script) -> None:
    """A misspelt name would leave its step on the default, and the test would pass for the wrong reason."""
    steps = [*template.agents, *map(str, distances(template.entry, template.transitions))]
    commands = [
        rule.condition.command or ""
        for rule in template.transitions
        if isinstance(rule.condition, Convergence)
    ]
    groups: list[tuple[str, Mapping[str, object], list[str]]] = [
        ("step", script.replies, steps),
        ("command", script.checks, commands),
    ]
    for what, given, known in groups:
        for name in (name for name in given if name not in known):
            hint = suggestion(name, dict.fromkeys(filter(None, known)))
            raise CortexError(
                f'The script names the {what} "{name}", which {template.name} does not have{hint}'
            )


def _mismatches(expected: Expectation, path: tuple[str, ...], ending: Ending) -> Iterator[str]:
    for number, (wanted, taken) in enumerate(
        zip_longest(expected.path, path) if expected.path is not None else (), 1
    ):
        if wanted not in (taken, taken and taken.partition(":")[0]):
            yield f"step {number}: expected {wanted or 'the end'}, got {taken or 'the end'}"
            break
    if expected.stop_reason not in (None, ending.reason):
        yield f"stopReason: expected {expected.stop_reason}, got {ending.reason}"
    if expected.exit_code not in (None, ending.exit_code):
        yield f"exitCode: expected {expected.exit_code}, got {int(ending.exit_code)}"
