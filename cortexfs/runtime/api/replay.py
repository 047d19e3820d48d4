"""Replaying a recorded run through today's templates."""

from cortexfs.config.definitions import Template
from cortexfs.config.library import Config
from cortexfs.errors import CortexError
from cortexfs.home.paths import Home
from cortexfs.record.kept import recall
from cortexfs.reports.lookup import find, not_found, plain
from cortexfs.runtime.operations import ById, direct
from cortexfs.sessions.state import Sessions
from cortexfs.threads.plans import chat_plan, current_version
from cortexfs.threads.replay import Replay, replay
from cortexfs.threads.state import Threads


@direct("GET", "/v1/runs/{id}/replay")
def replay_run(home: Home, request: ById) -> Replay:
    """Feed a run's or a thread's recorded step results through today's templates. Nothing runs."""
    tree, id = find(home, request.id, Sessions, Threads), plain(request.id)
    if id.startswith("ses_"):
        raise CortexError(
            f"Name a run or a thread. `cortexfs session show {request.id}` lists the session's."
        )
    if not id.startswith("thr_"):
        if (run := tree.state(Sessions).runs.get(id)) is None:
            raise not_found(id, "run")
        if run.started.thread is None:
            raise CortexError(f"{id} ran no thread, so no template can change it.")
        id = run.started.thread
    thread, library = tree.state(Threads)[id], Config(home).current
    then, kind = recall(tree, thread.definition, Template), thread.created.kind
    today = (
        chat_plan(library, then.entry.agent).template
        if kind == "default"
        else current_version(library, kind, then)
    )
    return replay(tree, id, today)
