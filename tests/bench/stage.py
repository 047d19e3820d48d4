"""A Home of many sessions, with the agents, templates and project that a tour of it needs."""

import json
import secrets
import shutil
from contextlib import contextmanager
from pathlib import Path

import psutil

from cortexfs.home.paths import Home
from tests.bench import large_home
from tests.support.machine import Machine
from tests.support.repositories import repository

PLUGIN = Path(__file__).parents[2] / "docs" / "examples" / "second-opinion"
REPLIES = "config/replies.json"


class Stage:
    """`folder` holds the Home, its workspace and a scratch folder. The model is at `url`."""

    def __init__(self, folder, command, url):
        self.folder, self.scratch, self._url = folder, folder / "scratch", url
        self.cortexfs = Machine(Home(folder / "home"), folder / "workspace", str(command))
        self.home = self.cortexfs.home
        self.known = {}
        """What the `{names}` in a tour stand for."""

    def fill(self, sessions, *, reuse=False):
        built = self.folder / "built"
        if not (reuse and built.exists()):
            shutil.rmtree(self.folder, ignore_errors=True)
            self.cortexfs.workspace.mkdir(parents=True)
            repository(self.cortexfs.workspace)
            self._define()
            key = self.cortexfs.events("send", large_home.PROMPT.strip())[-1]["sessionId"]
            large_home.multiply(self.home, key, sessions)
            built.touch()
        self._define()
        return self

    def begin_round(self):
        """Clear away the last round's project and files, and give this one names of its own."""
        for folder in (self.scratch, *self.home.projects.glob("round-*")):
            shutil.rmtree(folder, ignore_errors=True)
        self.scratch.mkdir()
        name = f"round-{secrets.token_hex(4)}"
        self.known = {"name": name, "scratch": self.scratch, "workspace": self.cortexfs.workspace}
        (self.scratch / "agent.json").write_text(json.dumps({"name": name}))
        (self.scratch / "subtasks.json").write_text(json.dumps([{"text": "A part", "template": "a"}]))
        self.next_edit()

    def next_edit(self):
        """Give the agent `writer` something new to write."""
        write = {
            "name": "Write",
            "arguments": {"file_path": f"{secrets.token_hex(4)}.txt", "content": "hi\n"},
        }
        replies = {"writer": [{"calls": [write]}, "Done."], "sleeper": [{"text": "Done.", "delay": 600}]}
        self.cortexfs.write(REPLIES, replies)

    def define_relay(self, name, steps):
        transitions = [{"from": a, "to": b, "condition": {"type": "always"}} for a, b in ("ab", "ba")]
        relay = {"agents": ["a", "b"], "entryAgent": "a", "transitions": transitions, "maxTotalSteps": steps}
        self.cortexfs.define("templates", name, relay)

    def crash(self):
        """Kill an owner in the middle of a thread."""
        process = self.cortexfs.start("thread", "run", "stuck", "hi", "--format", "json")
        next(line for line in process.stdout if "step_finished" in line)
        process.kill()
        process.communicate()

    @contextmanager
    def serving(self):
        server = self.cortexfs.serve()
        try:
            yield server, psutil.Process(server.process.pid)
        finally:
            server.process.terminate()
            server.process.communicate()

    def _define(self):
        cortexfs = self.cortexfs
        api = {"backend": "api", "api": "openai-chat", "baseUrl": f"{self._url}/v1", "model": "mock"}
        scripted = {"backend": "api", "api": "scripted", "script": REPLIES}
        cortexfs.use_profile(api | {"price": {"input": 3, "output": 15}}, scripted=scripted)
        # So that tasks start also on a machine with no sandbox.
        rule = {"tool": "Bash", "pattern": "true", "action": "allow"}
        cortexfs.write("config/settings.json", {"permissions": [rule], "dailyBudgetUsd": 10_000})
        for agent in "ab":
            cortexfs.define("agents", agent, {"tools": ["Read"]})
        for agent in ("writer", "sleeper"):
            cortexfs.define("agents", agent, {"profile": "scripted", "tools": ["Write"]})
        self.define_relay("short", 4)
        onward = {"from": "a", "to": "sleeper", "condition": {"type": "always"}}
        stuck = {"agents": ["a", "sleeper"], "entryAgent": "a", "maxTotalSteps": 5, "transitions": [onward]}
        cortexfs.define("templates", "stuck", stuck)
        gate = {"from": "a", "to": [], "condition": {"type": "approval", "prompt": "Ship it?"}}
        gated = {"agents": ["a"], "entryAgent": "a", "maxTotalSteps": 5, "transitions": [gate]}
        cortexfs.define("templates", "gated", gated)
        shutil.copytree(PLUGIN, self.home.root / "plugins" / PLUGIN.name, dirs_exist_ok=True)
