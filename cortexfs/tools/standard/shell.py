"""Bash, and the two tools that look after its background commands."""

import asyncio
import os
from typing import Annotated

from msgspec import Meta

from cortexfs.record.secrets import MASK
from cortexfs.tools.base import Access, Arguments, Tool, ToolContext, ToolError, ToolResult
from cortexfs.tools.capture import MOST_BYTES, Capture
from cortexfs.tools.events import ProcessBackgrounded
from cortexfs.tools.processes import Child
from cortexfs.tools.safety.sandbox import GIT_SETTINGS, Prepared, Sandbox, shell

LONGEST_COMMAND = 120_000
MOST_JOBS = 16
RECORD_EVERY_SECONDS = 1.0
UNATTENDED = (("GIT_TERMINAL_PROMPT", "0"), ("GIT_EDITOR", "true"), ("GIT_PAGER", "cat"), ("PAGER", "cat"))
SANDBOX_SIGNS = (
    "Read-only file system",
    "Network is unreachable",
    "resolve host",
    "name resolution",
    "not permitted",
)
SANDBOX_HINT = (
    "[The sandbox may be the cause: it allows writes only in the workspace and $TMPDIR, "
    "and by default no network. If there is no other way, set unsandboxed to ask the user.]"
)
HEAD_SIGN = "couldn't set 'HEAD'"
HEAD_HINT = (
    "[This worktree stays on its branch: merge instead of rebasing. Git may have switched the files already. "
    "If git status shows that, undo it with git reset --merge, which drops all that is staged.]"
)

Milliseconds = Annotated[int, Meta(ge=0, le=3_600_000, description="In milliseconds.")]


class Bash(Arguments, frozen=True):
    command: Annotated[str, Meta(min_length=1)]
    timeout: Milliseconds = 120_000
    run_in_background: Annotated[bool, Meta(description="For servers and watchers. No timeout applies.")] = (
        False
    )
    unsandboxed: Annotated[bool, Meta(description="Ask the user to let it run outside the sandbox.")] = False


class BashOutput(Arguments, frozen=True):
    bash_id: str
    timeout: Milliseconds = 0


class KillShell(Arguments, frozen=True):
    shell_id: str


class Job:
    """A started command, whose output is recorded while it runs."""

    def __init__(self, child: Child, capture: Capture, prepared: Prepared) -> None:
        self._child = child
        self._capture = capture
        self._prepared = prepared
        self._notes: list[str] = []
        self.watcher = asyncio.create_task(self._watch())

    @property
    def has_exited(self) -> bool:
        return self._child.ended.done()

    async def stop(self) -> None:
        self._child.release()
        await asyncio.shield(self.watcher)

    async def wait(self, seconds: float) -> bool:
        return bool((await asyncio.wait([self.watcher], timeout=seconds))[0])

    def report(self, ending: str | None = None) -> ToolResult:
        output = self._capture.take().rstrip("\n")
        code = self.watcher.result() if self.watcher.done() else None
        if self._capture.overflowed:
            ending = f"Stopped: it printed more than {MOST_BYTES >> 20} MiB."
        elif ending is None and (code != 0 or not output):
            ending = "Still running." if code is None else f"Exit code {code}."
        lines = [output, f"[{ending}]" if ending else "", *(f"[{note}]" for note in self._notes)]
        if code and self._prepared.lookout and any(sign in output for sign in SANDBOX_SIGNS):
            lines.append(SANDBOX_HINT)
        if self._prepared.lookout and HEAD_SIGN in output:
            lines.append(HEAD_HINT)
        return ToolResult("\n".join(filter(None, lines)), is_error=bool(code) or self._capture.overflowed)

    async def _watch(self) -> int:
        try:
            while not (await asyncio.wait([self._child.ended], timeout=RECORD_EVERY_SECONDS))[0]:
                self._capture.record()
                if self._capture.overflowed:
                    self._child.release()
        finally:
            await self._child.stop()
            self._notes = await self._prepared.finish()
        code = await self._child.wait()
        self._capture.finish(code)
        return code


class Jobs:
    """A session's background commands."""

    def __init__(self) -> None:
        self.by_id: dict[str, Job] = {}

    @staticmethod
    def of(context: ToolContext) -> "Jobs":
        return context.processes.resource(context.log.session, Jobs, Jobs)

    def find(self, id: str) -> Job:
        if id not in self.by_id:
            raise ToolError(
                f"There is no background command {id}. Such commands end when your work ends or restarts."
            )
        return self.by_id[id]

    async def close(self) -> None:
        # The only failure here is that of the record, which the store keeps and raises at the next write.
        await asyncio.gather(*(job.stop() for job in self.by_id.values()), return_exceptions=True)


async def bash(arguments: Bash, context: ToolContext) -> ToolResult:
    if len(arguments.command.encode()) > LONGEST_COMMAND:
        raise ToolError(
            f"The command is longer than {LONGEST_COMMAND:,} bytes. Write a script, and run that."
        )
    if MASK in arguments.command:
        raise ToolError(f"The command was not run: {MASK} stands for a secret that you cannot see or use.")
    if arguments.run_in_background:
        return await _in_background(arguments, context)
    job = await _start(arguments, context)
    seconds = (arguments.timeout or 120_000) / 1000
    try:
        in_time = await job.wait(seconds) or job.has_exited
    finally:
        await job.stop()
    if in_time:
        return job.report()
    unit = " The timeout is in milliseconds." if seconds < 1 else ""
    return ToolResult(job.report(f"Timed out after {seconds:g} s.{unit}").text, is_error=True)


async def _in_background(arguments: Bash, context: ToolContext) -> ToolResult:
    jobs, log = Jobs.of(context), context.log
    if sum(not job.watcher.done() for job in jobs.by_id.values()) >= MOST_JOBS:
        raise ToolError(
            f"{MOST_JOBS} commands are already running in the background. Stop one with KillShell."
        )
    id = f"bash_{os.urandom(3).hex()}"
    jobs.by_id[id] = await _start(arguments, context)
    started = ProcessBackgrounded(log.session, log.run, context.call_id)
    return ToolResult(
        f"Running in the background as {id}. Read its output with BashOutput.", events=(started,)
    )


async def _start(arguments: Bash, context: ToolContext) -> Job:
    site, owner = context.site, context.log.session
    env = {**dict(UNATTENDED), "GIT_CONFIG_PARAMETERS": GIT_SETTINGS, **site.env}
    if arguments.run_in_background:
        env["PYTHONUNBUFFERED"] = "1"  # Else a server's "ready" waits in its buffer until it ends.
    # Git's last resort. Where the user has no identity, the agent could neither commit nor configure one.
    env["EMAIL"] = os.environ.get("EMAIL", "cortexfs@localhost")
    if "CORTEX_TASK_PROJECT" in env:
        from cortexfs.tools.standard.task_relay import TaskRelay

        env |= await TaskRelay.of(context).environment()
    prepared = Prepared(shell(arguments.command))
    confinement = context.gate.confinement() if context.sandboxed else None
    if confinement:
        sandbox = Sandbox.of(context.processes, owner)
        if arguments.run_in_background and not confinement.network:
            await sandbox.share_network()
        prepared = await sandbox.prepare(confinement, arguments.command, site.directory)
    capture = Capture(context.log, context.call_id)
    child = await context.processes.start(
        prepared.command, owner=owner, cwd=site.directory, env=env, on_output=capture.feed
    )
    child.stdin.close()
    return Job(child, capture, prepared)


async def bash_output(arguments: BashOutput, context: ToolContext) -> ToolResult:
    job = Jobs.of(context).find(arguments.bash_id)
    ended = await job.wait(arguments.timeout / 1000)
    return job.report(f"Exit code {job.watcher.result()}." if ended else None)


async def kill_shell(arguments: KillShell, context: ToolContext) -> str:
    job = Jobs.of(context).find(arguments.shell_id)
    await job.stop()
    return job.report("Stopped.").text


BASH = Tool(
    "Bash",
    "Run a shell command in the workspace, with no input. Each call starts afresh there, "
    "and all that it starts ends with it: use run_in_background, not &, for what must keep running. "
    "Put temporary files in $TMPDIR.",
    Bash,
    bash,
    lambda arguments: [Access("command", arguments.command, arguments.unsandboxed)],
    exact=True,
)
BASH_OUTPUT = Tool(
    "BashOutput",
    "Get the new output of a background command, after waiting up to timeout for it to end.",
    BashOutput,
    bash_output,
    read_only=True,
)
KILL_SHELL = Tool("KillShell", "Stop a background command.", KillShell, kill_shell)
