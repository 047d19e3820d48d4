"""A tour of every command, in an order in which each has something to work on."""

import json
import os
import shlex
import time
from collections.abc import Callable
from dataclasses import dataclass

from tests.bench.contenders import Job
from tests.bench.measure import measure
from tests.bench.stage import Stage


@dataclass(frozen=True)
class Line:
    text: str
    keep: str | None = None
    """The name by which later lines use its JSON, or its last event."""
    code: int = 0
    before: Callable[[Stage], object] | None = None
    remark: str = ""

    @property
    def title(self):
        return f"{self.text} {self.remark}"

    def run(self, stage):
        """The CPU time and the clock time of the whole process."""
        if self.before:
            self.before(stage)
        words = shlex.split(self.text) + ["--format", "json"] * bool(self.keep)
        command = [stage.cortexfs.command, "--home", stage.home.root]
        command += [word.format(**stage.known) for word in words]
        job = Job(command, stage.cortexfs.workspace, stage.folder / "unmeasured", exit_code=self.code)
        with (stage.scratch / "stdout").open("w+") as stdout:
            sample = measure(job, os.environ, stdout)
            if self.keep:
                stdout.seek(0)
                text = stdout.read()
                is_run = text.startswith('{"version"')
                stage.known[self.keep] = json.loads(text.splitlines()[-1] if is_run else text)
        return sample.cpu_seconds, sample.seconds


def _an_hour_later(stage):
    os.utime(stage.home.meta / "cleaned", (time.time() - 4000,) * 2)


LEFT_OUT = {"demo": "It makes a Home of its own."}
THREADS = (
    Line("init"),
    Line("send hi", "chat"),
    Line("send hi --continue"),
    Line("send hi", before=_an_hour_later, remark="(with the hourly cleanup)"),
    Line("send hi", before=Stage.crash, remark="(after a crash)"),
    Line("thread run short hi", "relay", code=1),
    Line("thread list"),
    Line("thread list --all"),
    Line("thread status"),
    Line("thread status {relay[threadId]}"),
    Line("thread watch {relay[threadId]}", code=1),
    Line("thread fork {relay[threadId]} --from-step 4", code=1),
    Line("thread agents"),
    Line("thread templates"),
    Line("thread run writer hi --worktree", "branch"),
    Line("thread diff {branch[threadId]}"),
    Line("thread land {branch[threadId]}"),
    Line("thread run writer hi", "edit", before=Stage.next_edit),
    Line("thread undo {edit[threadId]}"),
    Line("thread add {edit[threadId]} a"),
    Line("thread run gated hi", "gate", code=4),
    Line("status"),
    Line("answer"),
    Line("answer {gate[threadId]} again"),
    Line("thread resume {gate[threadId]}", code=4),
    Line("thread cancel {gate[threadId]}"),
    Line("delegate start a hi", "parent"),
    Line("delegate list --session {parent[sessionId]}", "children"),
    Line("delegate output {children[0][id]}"),
    Line("record -- true"),
    Line("mcp"),
)
EVIDENCE = (
    Line("session list"),
    Line("session list --all"),
    Line("session show {chat[sessionId]}"),
    Line("session search 'nowhere in this Home'"),
    Line("session search e"),
    Line("stats"),
    Line("stats --since 1d"),
    Line("stats --run {relay[runId]}"),
    Line("stats --compare {relay[runId]} {chat[runId]}"),
    Line("replay {relay[runId]}"),
    Line("export {chat[sessionId]} --output {scratch}/chat.zip"),
    Line("import {scratch}/chat.zip"),
    Line("session delete {chat[sessionId]}"),
    Line("data prune --older-than 1000d"),
    Line("data rebind"),
    Line("data accept"),
)
DEFINITIONS = (
    Line("template list"),
    Line("template show short"),
    Line("template graph short"),
    Line("template refs short"),
    Line("template validate"),
    Line("template test coder-review"),
    Line("template diff"),
    Line("template reset coder-review"),
    Line("template copy agent/a {name}"),
    Line("template edit agent/{name} --file {scratch}/agent.json"),
    Line("template delete agent/{name}"),
    Line("plugin list", "plugins"),
    Line("plugin approve second-opinion --generation {plugins[0][generation]}"),
    Line("plugin revoke second-opinion"),
)
TASKS = (
    Line("task add --project {name} --template writer --text Write --approval-needed", "task"),
    Line("task bind"),
    Line("task edit {task[id]} --priority high"),
    Line("task pause {task[id]}"),
    Line("task resume {task[id]}"),
    Line("task block {task[id]}"),
    Line("task unblock {task[id]}"),
    Line("task approve {task[id]}"),
    Line("task list"),
    Line("task tree"),
    Line("task lint"),
    Line("task run", before=Stage.next_edit),
    Line("task show {task[id]}"),
    Line("task diff"),
    Line("report"),
    Line("task discard --project {name}"),
    Line("task land"),
    Line("task archive"),
    Line("task add --project {name} --template manager --text Manage --paused", "manager"),
    Line("task spawn {manager[id]} --text Part --template a", "child"),
    Line("task decompose {manager[id]} --subtasks-file {scratch}/subtasks.json"),
    Line("task complete {child[id]}"),
    Line("task verdict {child[id]} --verdict accepted"),
    Line("task uncomplete {child[id]}"),
)
WITH_A_SERVER = (
    Line("serve --detach --port 0", before=Stage.crash, remark="(after a crash)"),
    Line("delegate start sleeper hi --detach", "asleep"),
    Line("delegate concurrency"),
    Line("delegate cancel {asleep[delegationId]}"),
    Line("thread run sleeper hi --detach", "asleep"),
    Line("thread reply {asleep[threadId]} more"),
    Line("session steer {asleep[sessionId]} more"),
    Line("session cancel {asleep[sessionId]}"),
    Line("stop"),
)
TOUR = (*THREADS, *EVIDENCE, *DEFINITIONS, *TASKS, *WITH_A_SERVER)
WHOLE_HOME = (
    Line("doctor"),
    Line("data pack {scratch}/home.tar.gz"),
    Line("data move {scratch}/moved"),
    Line("data merge {scratch}/moved", remark="(nothing new)"),
)
"""Their job is to read every session."""
