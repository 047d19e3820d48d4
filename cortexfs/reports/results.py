"""A run's result, read from the record: how it ended, how complete its evidence is, and what it cost."""

from typing import Literal

from cortexfs.errors import Exit
from cortexfs.home.model import Shape
from cortexfs.record.accounting import Accounting, Ledger, Totals
from cortexfs.record.conversation import ToolStarted
from cortexfs.record.tree import Tree
from cortexfs.reports.activity import Activity
from cortexfs.reports.lookup import not_found, qualified
from cortexfs.sessions.events import INTERRUPTED, Outcome
from cortexfs.sessions.recovery import interruption
from cortexfs.sessions.state import RunRecord, Sessions
from cortexfs.threads.state import Threads
from cortexfs.tools.events import ProcessOutput

Recording = Literal["complete", "partial", "failed"]


class RunResult(Shape, frozen=True):
    session_id: str
    run_id: str
    thread_id: str | None
    status: str
    stop_reason: str
    exit_code: Exit
    text: str
    error: str | None
    note: str
    approved: bool | None
    artifact_path: str | None
    recording: Recording
    gaps: list[str]
    accounting: Accounting


def run_record(tree: Tree, run_id: str) -> RunRecord:
    if run := tree.state(Sessions).runs.get(run_id):
        return run
    raise not_found(run_id, "run")


def run_gaps(tree: Tree, run_id: str) -> list[str]:
    unanswered = [each.id for each, _ in tree.state(Ledger).open.values() if each.run == run_id]
    gaps = [*tree.state(Activity).gaps.get(run_id, ()), *(f"{id} has no response" for id in unanswered)]
    outcome = run_record(tree, run_id).outcome
    if outcome and outcome.stop_reason == INTERRUPTED.stop_reason:
        gaps += [f"The output of the command {call} was cut off" for call in _cut_off_commands(tree, run_id)]
    return gaps


def ended_commands(tree: Tree) -> set[tuple[str, str]]:
    """The session and call of each command whose output is recorded to its end."""
    return {(each.session, each.call) for each, _ in tree.scan(ProcessOutput) if each.exit_code is not None}


def _cut_off_commands(tree: Tree, run_id: str) -> list[str]:
    """Output is recorded a megabyte at a time, so an owner that dies takes the rest with it."""
    ended = ended_commands(tree)
    started = (each for each, _ in tree.scan(ToolStarted) if each.run == run_id and each.name == "Bash")
    allowed = (each for each in started if each.authorization and each.authorization.decision == "allow")
    return [each.call for each in allowed if (each.session, each.call) not in ended]


def run_result(tree: Tree, run_id: str, unrecorded: Outcome | None = None) -> RunResult:
    """A run whose end is not in the journal ended as `unrecorded` says, or else was interrupted."""
    tree.load(Activity, Ledger, Sessions, Threads)
    run = run_record(tree, run_id)
    outcome = unrecorded or run.outcome or interruption(tree, run_id)
    thread = tree.state(Threads).by_id.get(run.started.thread or "")
    ending = thread.ending if thread and thread.run == run_id else None
    gaps = run_gaps(tree, run_id) + ["The run's end is not recorded"] * (run.outcome is None)
    home = tree.folder.parents[2]
    return RunResult(
        qualified(run.started.session, tree.key),
        run_id,
        qualified(thread.id, tree.key) if thread else None,
        outcome.status,
        outcome.stop_reason,
        outcome.exit_code,
        outcome.text,
        outcome.error,
        ending.note if ending else "",
        ending.approved if ending else None,
        str(home / thread.artifact_path) if thread and thread.artifact_path else None,
        "failed" if outcome.exit_code is Exit.RECORDING else "partial" if gaps else "complete",
        gaps,
        tree.state(Ledger).runs.get(run_id, Totals()).accounting(),
    )
