"""A session's toolbox on a real Home, with a person who answers from a list."""

import itertools
import json
import subprocess
from pathlib import Path

import psutil
import pytest

from cortexfs.config.definitions import Agent
from cortexfs.config.library import Config
from cortexfs.home.create import ensure_home
from cortexfs.record.log import SessionLog
from cortexfs.record.messages import ToolCall
from cortexfs.record.secrets import Secrets
from cortexfs.record.store import Store
from cortexfs.tools.base import Answer, Site
from cortexfs.tools.processes import Processes
from cortexfs.tools.safety.gate import Gate
from cortexfs.tools.toolbox import Toolbox


class Bench:
    secret = "sk-test-0123456789abcdefghij"

    def __init__(self, home, workspace):
        ensure_home(home, lambda home: home.config.mkdir(exist_ok=True), lambda data: None)
        self.home = home
        self.workspace = workspace
        self.config = Config(home)
        self.store = Store(home, Secrets([self.secret]))
        self.log = SessionLog(self.store.create("ses_test"), "ses_test", "run_test")
        self.processes = Processes(lambda: ["MY_LLM"])
        self.questions = []
        self.answers = []
        self._ids = itertools.count()
        self.new_turn()

    def new_turn(self, agent=None, site=None, **options):
        site = site or Site(self.home, self.workspace)
        self.gate = Gate(self.config, agent or Agent("coder"), site, self)
        self.toolbox = Toolbox(self.gate, self.log, self.processes, self.config.current.settings, **options)

    def configure(self, **settings):
        (self.home.config / "settings.json").write_text(json.dumps(settings))
        self.config.refresh()
        self.new_turn(self.gate.agent, self.gate.site)

    async def ask(self, question):
        self.questions.append(question)
        return self.answers.pop(0) if self.answers else Answer()

    def tool_call(self, tool, /, **arguments):
        return ToolCall(f"call_{next(self._ids)}", tool, json.dumps(arguments))

    async def call(self, tool, /, **arguments):
        return await self.toolbox.call(self.tool_call(tool, **arguments))

    async def ok(self, tool, /, **arguments):
        result = await self.call(tool, **arguments)
        assert not result.is_error, result.text
        return result.text

    async def fails(self, tool, /, **arguments):
        result = await self.call(tool, **arguments)
        assert result.is_error, result.text
        return result.text

    @property
    def names(self):
        return [tool.name for tool in self.toolbox.visible]

    def events(self, kind):
        return [event for event, _ in self.log.tree.scan(kind)]

    def content(self, chunks):
        return b"".join(map(self.log.tree.body, chunks))


@pytest.fixture
async def bench(home, workspace):
    bench = Bench(home, workspace)
    yield bench
    await bench.processes.close()
    bench.store.release(bench.log.tree)


@pytest.fixture
def git(workspace):
    """Makes the workspace a repository with one commit, and runs Git there."""

    def run(*arguments, cwd=workspace):
        return subprocess.run(
            ["git", *arguments], cwd=cwd, check=True, capture_output=True, text=True
        ).stdout.strip()

    (Path.home() / ".gitconfig").write_text("[user]\nname = Test\nemail = test@example.invalid\n")
    run("init", "-b", "main")
    run("commit", "--allow-empty", "-m", "First")
    return run


@pytest.fixture
def sleepers(tmp_path):
    """A `sleep` command that no other test uses, and the processes that run it."""

    class Sleepers:
        command = f"sleep 100.{abs(hash(tmp_path)) % 10**9}"

        def alive(self):
            return [p for p in psutil.process_iter(["cmdline"]) if p.info["cmdline"] == self.command.split()]

    return Sleepers()
