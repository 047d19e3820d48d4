"""The real agent programs, from `.ci/install-programs`, each set up for the scripted model server."""

import json
import os
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.support.model_server import Call

PROGRAMS = Path(__file__).parents[2] / ".cache" / "programs" / "bin"
IN_CI = bool(os.environ.get("CI"))
KEY_NAME, KEY = "MODEL_ACCESS", "the-key-of-the-model-server"
PRICE = {"input": 3, "output": 15, "cacheRead": 0.3, "cacheWrite": 3.75}


@dataclass(frozen=True)
class Seat:
    """One backend, and how a model must spell each call for it."""

    name: str
    backend: str
    api: str

    def profile(self, server, **fields):
        profile = server.profile(self.api, backend=self.backend, apiKeyEnv=KEY_NAME, **fields)
        if self.backend in ("claude", "codex"):
            del profile["api"]
        return profile | ({"command": ["opencode", "acp"]} if self.name == "opencode" else {})

    def ours(self, tool, **arguments):
        if self.name == "codex":
            return Call(tool, arguments, namespace="mcp__cortex")
        prefix = {"api": "", "opencode": "cortex_"}.get(self.name, "mcp__cortex__")
        return Call(prefix + tool, arguments)

    def shell(self, command):
        name = {"claude": "Bash", "pi": "bash"}.get(self.name)
        return Call(name, {"command": command}) if name else self.ours("Bash", command=command)

    def write(self, path, content):
        """With the program's own tool, where it has one for any model."""
        name, key = {
            "claude": ("Write", "file_path"),
            "pi": ("write", "path"),
            "opencode": ("write", "filePath"),
        }.get(self.name, (None, None))
        if name is None:
            return self.ours("Write", file_path=str(path), content=content)
        return Call(name, {key: str(path), "content": content})

    def read(self, path):
        name, key = {"claude": ("Read", "file_path"), "pi": ("read", "path")}.get(self.name, (None, None))
        return Call(name, {key: str(path)}) if name else self.ours("Read", file_path=str(path))


SEATS = {
    seat.name: seat
    for seat in (
        Seat("api", "api", "openai-responses"),
        Seat("claude", "claude", "anthropic"),
        Seat("codex", "codex", "openai-responses"),
        Seat("pi", "pi", "openai-chat"),
        Seat("opencode", "acp", "openai-chat"),
    )
}


def journal(home, tag):
    """Every recorded event of one type, from all trees and operations."""
    files = sorted(home.data.glob("*/*/journal.jsonl"))
    lines = [json.loads(line) for file in files for line in file.read_text().splitlines()]
    return [event for line in lines for event in line["events"] if event["type"] == tag]


@pytest.fixture
def programs(empty_environment, monkeypatch):
    """Puts the programs on PATH and the key in the environment, and keeps them off the network."""
    if not IN_CI and not (PROGRAMS / "claude").exists():
        pytest.skip("The agent programs are not installed: run .ci/install-programs")
    monkeypatch.setenv("PATH", f"{PROGRAMS}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv(KEY_NAME, KEY)
    monkeypatch.setenv("npm_config_offline", "true")
    codex = Path.home() / ".codex"
    codex.mkdir()
    (codex / "config.toml").write_text("[analytics]\nenabled = false\n[feedback]\nenabled = false\n")
    return SEATS


@pytest.fixture(params=SEATS)
def seat(request, programs, cortexfs, model_server):
    """Each backend in turn, as the default profile."""
    chosen = programs[request.param]
    cortexfs.use_profile(chosen.profile(model_server))
    return chosen
