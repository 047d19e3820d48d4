"""The text that a step is given. Pure: the same scene and template give the same prompt."""

import re
from collections.abc import Sequence
from functools import partial

from msgspec import Struct

from cortexfs.config.definitions import Agent, Endpoint, Template
from cortexfs.config.variables import placed, render, with_time
from cortexfs.text import shorten
from cortexfs.threads.events import Handover, Move
from cortexfs.threads.transitions import convergence_after

SHOWN_FILES = 20_000
SHOWN_DIFF = 100_000
"""Characters. A generated folder must not fill the next agent's context."""


class Scene(Struct, frozen=True):
    """Everything that a prompt may say, apart from the template."""

    message: str
    now: str
    move: Move
    """The move that led here."""
    handover: Handover
    artifact: str = ""
    """The artifact's absolute path, if there is one."""
    diff: str = ""
    mail: Sequence[str] = ()
    resumed: bool = False
    """The step runs in a session that has a history."""


def step_prompt(template: Template, endpoint: Endpoint, scene: Scene) -> str:
    """Directive, preamble, the step's own prompt, then whatever came in for it."""
    agent = template.agents[endpoint.agent]
    stage = agent.stages.get(endpoint.stage or agent.entry_stage or "")
    if scene.move.wake and scene.resumed:
        parts = [_whereabouts(template, scene), "Your thread goes on. Continue from your checkpoint."]
    elif stage and stage.continues_session and scene.resumed:
        parts = [_whereabouts(template, scene), _body(stage.prompt_template, scene, continues=True)]
    else:
        parts = [
            with_time(agent.directive, scene.now),
            _preamble(template, scene.move.at, scene.artifact),
            _body(own_prompt(agent, endpoint.stage), scene, continues=False),
        ]
    parts.append(_section("Sent back", scene.move.feedback))
    parts += map(partial(_section, "Message"), scene.mail)
    return _paragraphs(parts)


def chat_prompt(agent: Agent, scene: Scene) -> str:
    """The default thread's prompt. It has no preamble, and a conversation gets its directive once."""
    if scene.resumed:
        return scene.message
    body = _body(own_prompt(agent, None), scene, continues=False)
    return _paragraphs([with_time(agent.directive, scene.now), body])


def own_prompt(agent: Agent, stage: str | None) -> str:
    found = agent.stages.get(stage or agent.entry_stage or "")
    return found.prompt_template if found else agent.prompt_template


def clarification(marker: str) -> str:
    return (
        f"You mentioned {marker} inside other text, where it does not count. Give a clear answer: if you "
        "mean it, reply with that marker alone on a line. If you do not, say so without writing the marker."
    )


def _whereabouts(template: Template, scene: Scene) -> str:
    """Each parallel step has its own copy of the artifact, so the path that a session knows may be stale."""
    moves = any(len(rule.targets) > 1 for rule in template.transitions)
    return f"In this step you share the artifact {scene.artifact}" if moves and scene.artifact else ""


def _body(text: str, scene: Scene, *, continues: bool) -> str:
    """What the text has no place for is added, or the agent would never see it."""
    values = _values(scene)
    used, request = placed(text, values), _section("Request", scene.message)
    if scene.handover.output is None:
        body = render(text, values)
        return body if used & {"input", "userMessage"} else f"{body}\n\n{request}"
    has_output = continues or "previousOutput" in used
    previous = "" if has_output else _section("Output of the previous step", scene.handover.output)
    body = render(text, values | {"input": f"{request}\n\n{previous}" if previous else request})
    return f"{body}\n\n{previous}" if previous and "input" not in used else body


def _values(scene: Scene) -> dict[str, str]:
    files = shorten("\n".join(map("- {}".format, scene.handover.modified)), SHOWN_FILES)
    diff = f"\n\n{_fenced(shorten(scene.diff, SHOWN_DIFF))}" if scene.diff else ""
    return {
        "input": scene.message,
        "userMessage": scene.message,
        "previousOutput": scene.handover.output or "",
        "artifactPath": scene.artifact,
        "modifiedFiles": files,
        "modifiedFilesWithDiff": files + diff,
        "currentDateTime": scene.now,
    }


def _preamble(template: Template, at: Sequence[Endpoint], artifact: str) -> str:
    lines = []
    if artifact:
        lines.append(
            f"You are one step of a thread. Its agents share the artifact {artifact}\n"
            "Read it first, and append what the next agent needs to know."
        )
    if (gate := convergence_after(template, at)) and gate.marker:
        lines.append(
            f"The marker {gate.marker} counts only as a line of its own, outside code fences and quotes, in "
            "your final reply or in what you add to the artifact in this step. Write it only if you mean it."
        )
    lines.append("If the work cannot be done, call the thread_abort tool. Saying so in text stops nothing.")
    return "\n".join(lines)


def _paragraphs(parts: Sequence[str]) -> str:
    return "\n\n".join(filter(str.strip, parts))


def _section(title: str, text: str) -> str:
    return f"## {title}\n\n{text}" if text.strip() else ""


def _fenced(diff: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", diff))])
    return f"{fence}diff\n{diff.rstrip()}\n{fence}"
