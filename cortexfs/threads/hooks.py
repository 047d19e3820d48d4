"""Lifecycle hooks. Whatever a hook does wrong is recorded and shown, and the thread goes on."""

from collections.abc import Sequence
from typing import Any

import msgspec

from cortexfs.config.definitions import ACTIVE, Agent, Hook, Hooks
from cortexfs.config.problems import suggestion
from cortexfs.config.variables import dated, now, with_time
from cortexfs.delegation.events import HandedOff
from cortexfs.delegation.state import Delegations
from cortexfs.errors import CortexError, RecordingError
from cortexfs.home.model import to_json
from cortexfs.record.events import Event
from cortexfs.record.secrets import Secrets
from cortexfs.threads import events as ev
from cortexfs.threads.artifact import read_artifact
from cortexfs.threads.job import Job
from cortexfs.threads.plans import solo
from cortexfs.threads.sources import user_message
from cortexfs.threads.state import HookRun
from cortexfs.threads.unreviewed import warn_of_late_edits
from cortexfs.tools.processes import Finished

INSERTED_AGENT = "hook-agent"
_SHOWN_OUTPUT = 2000


async def fire(job: Job, phase: ev.Phase, extra: Sequence[Hooks]) -> None:
    """The template's hook, then the caller's. One that has started is never started again."""
    for index, hooks in enumerate((job.template.hooks, *extra)):
        hook = {"start": hooks.on_start, "transition": hooks.on_transition, "end": hooks.on_end}[phase]
        record = job.thread.round.hooks.get((phase, index))
        if record is None and hook:
            job.tree.commit(ev.HookStarted(job.thread.id, phase, index, hook.command))
            record = job.thread.hooks[-1]
            await job.tree.sync()
            _returned(job, record, await _run_command(job, phase, hook))
        if record is None:
            continue
        if record.returned is None:
            _returned(job, record, "It was interrupted, and is not run again.")
        elif record.returned.instruction and not record.agent_finished:
            await _run_agent(job, record, record.returned.instruction)


def read_instruction(finished: Finished, hook: Hook, secrets: Secrets) -> ev.Instruction | str | None:
    """What the hook asks for, or as text what went wrong. Output is masked before it is cut."""
    if finished.timed_out:
        return f"It was stopped after {hook.timeout} ms."
    if finished.code:
        return (
            f"It exited with code {finished.code}. {secrets.mask(finished.stderr)[-_SHOWN_OUTPUT:]}".strip()
        )
    if not (printed := finished.stdout.lstrip("\ufeff").strip()):
        return None
    try:
        written = msgspec.json.decode(printed, type=dict[str, Any] | None) or {}
        given = {key: value for key, value in written.items() if value is not None}
        instruction = msgspec.convert(given, ev.Instruction)
    except (msgspec.DecodeError, RecursionError) as error:
        return f"Its output is not a JSON instruction ({error}): {secrets.mask(printed)[:_SHOWN_OUTPUT]}"
    if not (instruction.insert_agent or instruction.target_agent):
        unaddressed = instruction.prompt and "insertAgent" not in written
        return "It gave a `prompt`, but neither `insertAgent` nor `targetAgent`." if unaddressed else None
    return instruction if instruction.prompt.strip() else "It asked for an agent, but gave no `prompt`."


def _returned(job: Job, record: HookRun, found: ev.Instruction | str | None) -> None:
    instruction, error = (None, found) if isinstance(found, str) else (found, None)
    job.tree.commit(
        ev.HookReturned(job.thread.id, record.started.phase, record.started.index, instruction, error)
    )


async def _run_command(job: Job, phase: ev.Phase, hook: Hook) -> ev.Instruction | str | None:
    # Without arguments, a command may end in a word such as `fi` or `done`, which takes none.
    script = f'{hook.command.rstrip()} "$@"' if hook.args else hook.command
    try:
        finished = await job.services.processes.run(
            ["sh", "-c", script, "hook", *hook.args],
            owner=job.thread.id,
            cwd=job.services.home.root,
            timeout=hook.timeout / 1000,
            env=job.site.env,
            inherit="all",
            stdin=to_json(_context(job, phase)),
        )
    except CortexError as error:
        return str(error)
    return read_instruction(finished, hook, job.tree.secrets)


def _context(job: Job, phase: ev.Phase) -> dict[str, object]:
    thread = job.thread
    finished = [step for step in thread.steps if step.finished]
    lines = dict.fromkeys(step.finished.offset for step in finished if step.finished)
    results = {
        result.step: result
        for result in job.tree.events_in(lines, ev.StepFinished)
        if result.thread == thread.id
    }
    steps = [
        {
            "agent": step.started.endpoint.agent,
            "stage": step.started.endpoint.stage,
            "output": results[step.number].text,
            "costUsd": step.cost_usd,
        }
        for step in finished
    ]
    ending = thread.round.conclusion
    return {
        "threadId": thread.id,
        "templateName": thread.created.template,
        "phase": phase,
        "steps": steps,
        "activeAgent": thread.at[0].agent,
        **({"previousAgent": steps[-1]["agent"]} if steps else {}),
        **({"status": ending.status, "stopReason": ending.reason} if ending else {}),
        "artifactContent": read_artifact(job.artifact) if job.artifact else "",
        "userMessage": user_message(job.tree, thread.created),
        "totalCostUsd": job.spend().known,
    }


async def _run_agent(job: Job, record: HookRun, instruction: ev.Instruction) -> None:
    error = None
    try:
        in_root = job.thread.sessions.get(instruction.target_agent or "") == job.thread.session
        await (_converse if in_root else _delegate)(job, record, instruction)
    except CortexError as failure:
        if job.run.stop or isinstance(failure, RecordingError):
            raise
        error = str(failure)
    snapshot = await job.snapshot() if record.before else None
    await warn_of_late_edits(job, record, snapshot)
    launched = [record.agent.delegation] if record.agent and record.agent.delegation else []
    cost = job.tree.state(Delegations).get(launched[0]).cost_usd if launched else None
    phase, index = record.started.phase, record.started.index
    job.tree.commit(
        ev.HookAgentFinished(job.thread.id, phase, index, cost, snapshot, error), *map(HandedOff, launched)
    )


async def _converse(job: Job, record: HookRun, instruction: ev.Instruction) -> None:
    """The default thread's agent has its history in the root session."""
    run, hook, agent = job.run, record.started, dated(job.template.agents[job.thread.at[0].agent], now())
    started = ev.HookAgentStarted(job.thread.id, hook.phase, hook.index, agent.name, run.root)
    prompt, events = (None, []) if record.agent else (instruction.prompt, [started])
    await job.services.launcher.drive_root(
        run, agent, run.profile_for(agent), job.surroundings(None), prompt, events
    )


async def _delegate(job: Job, record: HookRun, instruction: ev.Instruction) -> None:
    if record.agent and record.agent.delegation:
        earlier = job.tree.state(Delegations).get(record.agent.delegation)
        await job.revive(earlier.id, earlier.agent(job.tree), job.surroundings(None))
        return
    prompt, session = instruction.prompt, None
    if name := instruction.target_agent:
        if name not in job.template.agents:
            hint = suggestion(name, job.template.agents)
            raise CortexError(f'Its targetAgent "{name}" is not an agent of this thread{hint}')
        agent, session = dated(job.template.agents[name], now()), job.session_of(name)
    else:
        agent = Agent(INSERTED_AGENT, profile=instruction.profile or ACTIVE, directive=instruction.directive)
    job.services.check(job.run, solo(agent), capped=job.capped)

    def started(delegation: str, child: str) -> list[Event]:
        hook = record.started
        return [ev.HookAgentStarted(job.thread.id, hook.phase, hook.index, agent.name, child, delegation)]

    if session is None and agent.directive:
        prompt = f"{with_time(agent.directive, now())}\n\n{prompt}"
    await job.launch(agent, prompt, session, job.surroundings(None), started)
