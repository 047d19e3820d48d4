"""Warnings about changes to the workspace that a thread's approval does not cover."""

from collections.abc import Sequence

from cortexfs.config.definitions import Convergence
from cortexfs.text import shorten
from cortexfs.threads import transitions
from cortexfs.threads.children import ChildThreads
from cortexfs.threads.events import Ending
from cortexfs.threads.job import Job
from cortexfs.threads.state import HookRun

_SHOWN_NAMES = 400


def warn_of_own_edits(job: Job) -> None:
    """Nobody has reviewed what a reviewer changed in the step that approves another agent's work."""
    gates = transitions.rules_from(job.template, job.thread.at)
    authors = {to.agent for rule in gates if isinstance(rule.condition, Convergence) for to in rule.targets}
    for step, result in job.thread.round.results:
        agent = step.started.endpoint.agent
        if authors and agent not in authors:
            _warn(job, f"{agent} approved after changing these itself", result.modified)


async def warn_of_late_edits(job: Job, hook: HookRun, after: str | None) -> None:
    """Nor what the agent of an `onEnd` hook changed. `after` is the snapshot that it left."""
    ending = job.thread.round.conclusion
    if ending and ending.approved and hook.agent and hook.before and after:
        changed = await job.snapshots.changed(hook.before, after)
        _warn(job, f"{hook.agent.agent} changed these after the approval", changed)


async def finish_children(job: Job, children: ChildThreads, ending: Ending) -> None:
    """Let the child threads finish, and name what they changed once the work had been approved."""
    before = await job.snapshot() if ending.approved and children.running else None
    await children.finish()
    if before and (after := await job.snapshot()):
        changed = await job.snapshots.changed(before, after)
        _warn(job, "A child thread changed these after the approval", changed)


def _warn(job: Job, deed: str, files: Sequence[str]) -> None:
    if files:
        job.warn(f"{deed}: {shorten(', '.join(files), _SHOWN_NAMES)}")
