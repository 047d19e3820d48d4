"""The workloads, and how each contender is set up to do them."""

import json
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Workload:
    title: str
    kind: str
    count: int

    @property
    def calls(self):
        return self.count + (self.kind == "tools")


WORKLOADS = {
    "call": Workload("One call", "relay", 1),
    "relay": Workload("Relay, 200 steps", "relay", 200),
    "long-relay": Workload("Relay, 2,000 steps", "relay", 2000),
    "tools": Workload("200 tool turns", "tools", 200),
    "fanout": Workload("500 children, 8 at a time", "fanout", 500),
}


@dataclass(frozen=True)
class Job:
    command: list
    folder: Path
    """Where it runs."""
    state: Path
    calls: int = 0
    """How many model calls show that it did the whole workload."""
    exit_code: int = 0


@dataclass(frozen=True)
class Peer:
    name: str
    program: str
    python: Path

    def job(self, workload, url, scratch):
        folder = Path(tempfile.mkdtemp(dir=scratch))
        program = Path(__file__).with_name("peers") / self.program
        command = [self.python, program, workload.kind, str(workload.count), f"{url}/v1", folder]
        return Job(command, folder, folder, workload.calls)


@dataclass(frozen=True)
class Cortexfs:
    """The installed command, with default settings, on a Home that earlier rounds have used."""

    command: Path
    environment: dict
    name: str = "cortexfs"

    def job(self, workload, url, scratch):
        home, workspace = scratch / "home", scratch / "workspace"
        if not home.exists():
            self._set_up(home, workspace, workload, url)
        if workload.kind == "relay" and workload.count > 1:
            # The relay ends at its step limit, which is exit code 1.
            command = [self.command, "thread", "run", "relay", "hi", "--home", home]
            return Job(command, workspace, home, workload.calls, exit_code=1)
        command = [self.command, "send", "hi", "--home", home]
        if workload.kind == "fanout":
            # The parent makes two calls of its own, which the peers are spared.
            return Job([*command, "--agent", "parent"], workspace, home, workload.calls + 2)
        profile = "tool" if workload.kind == "tools" else "mock"
        return Job([*command, "--profile", profile], workspace, home, workload.calls)

    def _set_up(self, home, workspace, workload, url):
        workspace.mkdir()
        subprocess.run(
            [self.command, "init", "--home", home], env=self.environment, check=True, capture_output=True
        )
        if workload.kind == "tools":
            for number in range(workload.count):
                (workspace / f"{number}.txt").write_text(f"{number:08d}" * 256)
        for path, content in _configuration(workload.count, url).items():
            (home / "config" / path).write_text(json.dumps(content))


def _configuration(count, url):
    def profile(model):
        api = {"backend": "api", "api": "openai-chat", "baseUrl": f"{url}/v1", "apiKeyEnv": "BENCH_KEY"}
        return {**api, "model": model, "price": {"input": 3, "output": 15}}

    profiles = {"mock": profile("mock"), "tool": profile(f"tool-{count}"), "fan": profile(f"fan-{count}")}
    relay = {"name": "relay", "agents": ["a", "b"], "entryAgent": "a", "maxTotalSteps": count}
    relay["transitions"] = [{"from": a, "to": b, "condition": {"type": "always"}} for a, b in ("ab", "ba")]
    agents = {
        f"thread-templates/agents/{name}.json": {
            "name": name,
            "profile": used,
            "systemPrompt": f"You are {name}.",
        }
        for name, used in {"a": "mock", "b": "mock", "child": "mock", "parent": "fan"}.items()
    }
    return agents | {
        "profiles.json": {"defaultProfile": "mock", "profiles": profiles},
        "thread-templates/templates/relay.json": relay,
    }
