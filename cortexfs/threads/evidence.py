"""A thread's recorded state, put the way that transitions read it."""

from decimal import Decimal

from cortexfs.threads.artifact import Versions
from cortexfs.threads.contribution import Contribution
from cortexfs.threads.events import StepFinished
from cortexfs.threads.state import Step, Thread
from cortexfs.threads.transitions import Evidence, Progress


def contribution_of(step: Step, result: StepFinished, versions: Versions) -> Contribution:
    return Contribution(versions.text(step.started.artifact), versions.text(result.artifact), result.replies)


def evidence_of(thread: Thread, versions: Versions) -> Evidence:
    round_ = thread.round
    results = [contribution_of(step, result, versions) for step, result in round_.results]
    return Evidence(thread.at, results, round_.checks, round_.decision, round_.outdated)


def progress_of(thread: Thread, spent: Decimal) -> Progress:
    return Progress(thread.step_count, spent, thread.counts, thread.approved)
