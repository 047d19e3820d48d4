"""A recorded thread fed through today's template. No model, tool, hook or command runs."""

import difflib
from collections.abc import Iterator
from decimal import Decimal
from typing import Literal

from cortexfs.config.definitions import Endpoint, Template
from cortexfs.home.model import Shape
from cortexfs.record.events import Stamp
from cortexfs.record.kept import recall
from cortexfs.record.tree import Tree
from cortexfs.threads import events as ev
from cortexfs.threads.artifact import Versions
from cortexfs.threads.evidence import evidence_of, progress_of
from cortexfs.threads.prompts import Scene, chat_prompt, step_prompt
from cortexfs.threads.sources import user_message
from cortexfs.threads.state import Thread, Threads
from cortexfs.threads.transitions import AskPerson, Next, RunCommand, decide, enter, limit_reached


class Difference(Shape, frozen=True):
    kind: Literal["prompt", "transition"]
    step: int
    """The step whose prompt differs, or after which the path does. 0 is the entry."""
    at: str
    recorded: str
    current: str

    @property
    def diff(self) -> str:
        sides = self.recorded.splitlines(), self.current.splitlines()
        return "\n".join(difflib.unified_diff(*sides, "recorded", "current", lineterm=""))


class Replay(Shape, frozen=True):
    thread_id: str
    template: str
    steps: int
    """How many recorded steps lie on today's path."""
    same_path: bool
    differences: list[Difference]
    """The first prompt that differs, then the first transition."""


def history(tree: Tree, id: str) -> Iterator[tuple[Thread, ev.ThreadEvent, Stamp]]:
    """Each event after the thread's creation, with the thread as it was just before it."""
    thread = None
    for event, stamp in tree.scan(*Threads.EVENTS):
        if event.thread != id:
            continue
        if isinstance(event, ev.ThreadCreated):
            thread = Thread(event, stamp)
        elif thread:
            yield thread, event, stamp
            thread.apply(event, stamp)


def replay(tree: Tree, id: str, today: Template) -> Replay:
    return _Replayer(tree, today).run(tree.state(Threads)[id])


class _Replayer:
    def __init__(self, tree: Tree, today: Template) -> None:
        self._tree = tree
        self._today = today
        self._versions = Versions(tree)
        self._definitions: dict[str, Template] = {}
        self._spent = Decimal(0)

    def run(self, recorded: Thread) -> Replay:
        prompt = None
        path = self._entry(recorded.created)
        steps = 0
        for thread, event, _ in () if path else history(self._tree, recorded.id):
            if isinstance(event, ev.StepStarted) and not thread.addition:
                path = self._presence(thread, event)
                prompt = prompt or (None if path else self._prompt(thread, event))
            elif isinstance(event, ev.StepFinished | ev.HookAgentFinished):
                self._spent += event.cost_usd or 0
                steps += isinstance(event, ev.StepFinished)
            elif isinstance(event, ev.ThreadMoved):
                path = self._transition(thread, event.move)
            elif isinstance(event, ev.ThreadConcluded):
                path = self._transition(thread, event.ending)
            if path:
                break
        found = [difference for difference in (prompt, path) if difference]
        return Replay(recorded.id, self._today.name, steps, path is None, found)

    def _entry(self, created: ev.ThreadCreated) -> Difference | None:
        entry = ev.Move((enter(self._today, self._today.entry),))
        if created.inherited or entry.at == created.move.at:
            return None
        return Difference("transition", 0, "start", _describe(created.move), _describe(entry))

    def _presence(self, thread: Thread, event: ev.StepStarted) -> Difference | None:
        agent = self._today.agents.get(event.endpoint.agent)
        if agent and event.endpoint.stage in (None, *agent.stages):
            return None
        missing = f"{event.endpoint} is not in the template"
        return Difference("transition", event.step - 1, _names(thread.at), f"go to {event.endpoint}", missing)

    def _prompt(self, thread: Thread, event: ev.StepStarted) -> Difference | None:
        round_ = thread.round
        diff = "(the previous step's diff)" if round_.handover.modified else ""
        scene = Scene(
            user_message(self._tree, thread.created),
            "(the time)",
            round_.move,
            round_.handover,
            thread.artifact_path or "",
            diff,
            resumed=event.resumed,
        )
        old, new = (
            _told(thread, template, event.endpoint, scene) for template in (self._then(thread), self._today)
        )
        return None if old == new else Difference("prompt", event.step, str(event.endpoint), old, new)

    def _transition(self, thread: Thread, recorded: ev.Move | ev.Ending) -> Difference | None:
        progress = progress_of(thread, self._spent)
        current: Next
        if isinstance(recorded, ev.Move) and recorded.wake:
            current = limit_reached(self._today, progress, len(recorded.at), thread.approved) or recorded
        else:
            evidence = evidence_of(thread, self._versions)
            if isinstance(recorded, ev.Ending) and (thread.round.control or not evidence.results):
                return None  # An agent or the budget ended it, which no template changes.
            current = decide(self._today, evidence, progress)
            if _path(current) == _path(decide(self._then(thread), evidence, progress)):
                # The template agrees with itself, so what else the record shows came from outside it.
                return None
        if _path(current) == _path(recorded):
            return None
        at = _names(thread.at)
        return Difference("transition", thread.step_count, at, _describe(recorded), _describe(current))

    def _then(self, thread: Thread) -> Template:
        if thread.definition not in self._definitions:
            self._definitions[thread.definition] = recall(self._tree, thread.definition, Template)
        return self._definitions[thread.definition]


def _told(thread: Thread, template: Template, endpoint: Endpoint, scene: Scene) -> str:
    agent = template.agents[endpoint.agent]
    default = thread.created.kind == "default"
    prompt = chat_prompt(agent, scene) if default else step_prompt(template, endpoint, scene)
    return f"System prompt:\n{agent.system_prompt}\n\n{prompt}" if agent.system_prompt else prompt


def _path(move: Next) -> object:
    if isinstance(move, ev.Ending):
        return move.reason, move.exit_code
    return move.at if isinstance(move, ev.Move) else move


def _describe(move: Next) -> str:
    match move:
        case ev.Move():
            return f"go to {_names(move.at)}"
        case ev.Ending():
            return f"end: {move.reason}" + (f" ({move.note})" if move.note else "")
        case RunCommand():
            return f"run the check `{move.command}`, of which the record has no result"
        case AskPerson():
            return "wait for an approval, of which the record has none"


def _names(at: tuple[Endpoint, ...]) -> str:
    return " + ".join(map(str, at))
