"""What the engine itself tells a thread's agents, and how it reads a person's answer."""

import re
from collections.abc import Sequence
from pathlib import Path

from cortexfs.record.events import Event
from cortexfs.record.tree import Tree
from cortexfs.sessions import inbox
from cortexfs.threads.backlog import Notice
from cortexfs.threads.events import Decision, Ending, TaskRef
from cortexfs.threads.state import Thread, Threads

UNDONE = "The user undid what the earlier steps changed, so that work is no longer in the files."
_APPROVAL = re.compile(r"(?:approved?|yes|y)[.!]?(?:\s*:(?P<note>.*))?", re.IGNORECASE | re.DOTALL)


def queued(tree: Tree, session: str, notice: Notice) -> list[Event]:
    """The notice as mail, unless the session has had it. Only mail of the kind `steer` ends a wait."""
    return inbox.deliver(tree, session, "steer" if notice.wakes else "context", notice.text, notice.key)


def read_decision(text: str) -> Decision:
    """Only a plain yes approves: "yes, but fix the tests first" sends the work back."""
    approval = _APPROVAL.fullmatch(text.strip())
    return Decision(True, (approval["note"] or "").strip()) if approval else Decision(False, text.strip())


def result_key(child: Thread) -> str:
    return f"thread:{child.id}:{child.run}"


def reported(tree: Tree, child: Thread, ending: Ending) -> list[Event]:
    """The mail that tells a child thread's parent how it ended."""
    if child.created.parent is None:
        return []
    outcome = ", ".join(dict.fromkeys(filter(None, (ending.status, ending.reason, ending.note))))
    text = f"The child thread {child.id} has ended: {outcome}\n\n{child.output}".rstrip()
    return queued(tree, tree.state(Threads)[child.created.parent].session, Notice(result_key(child), text))


def rehydration(thread: Thread, task: TaskRef, artifact: Path | None, unjudged: Sequence[str]) -> Notice:
    pending = ", ".join(unjudged) or "none at the moment"
    return Notice(
        f"rehydrate:{thread.id}:{thread.step_count}:{thread.run}",
        f"You take over as the manager of task {task.id}, after a rotation or a restart. First:\n"
        f"1. Read your artifact, {artifact}. It holds the last checkpoint.\n"
        f"2. Reconcile it with the task tree: backlog_tree, or `cortex-task tree --task-id {task.id}`.\n"
        f"3. Check each delivery that awaits your verdict against its done-when. These do: {pending}.\n"
        "Do not redo finished work or reopen recorded decisions. Go on from the remaining plan.",
    )
