"""A team of scripted agents behind the installed command."""

import json
import re
import subprocess
import threading
from collections import defaultdict, deque

from cortexfs.home.model import to_json
from cortexfs.reports.threads import thread_status
from tests.support.cli import json_lines
from tests.support.model_server import Call, Reply

ALWAYS = {"type": "always"}


def edge(source, target, condition=ALWAYS, **fields):
    return {"from": source, "to": target, "condition": condition, **fields}


def until(marker="[APPROVED]", **fields):
    return {"type": "convergence", "marker": marker, **fields}


def artifact_in(request):
    return re.findall(r"share the artifact (.+)", request.text)[-1]


def append(text):
    """A step of a script: add to the artifact that the prompt names."""
    return lambda request: Call("Bash", {"command": f"cat >> '{artifact_in(request)}' <<'END'\n{text}\nEND"})


def write(path, content):
    return Call("Write", {"file_path": str(path), "content": content})


def git(folder, *arguments):
    command = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.invalid", *arguments]
    return subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True).stdout


class Hold:
    """A step of a script that answers only once it is released."""

    def __init__(self, reply="done"):
        self.reached, self.released = threading.Event(), threading.Event()
        self._reply = reply

    def __call__(self, request):
        self.reached.set()
        self.released.wait(60)
        return self._reply

    def wait(self):
        assert self.reached.wait(60)


class Team:
    """Each agent has a script of its own. The server tells them apart by their system prompts."""

    def __init__(self, cortexfs, server):
        self.cortexfs = cortexfs
        self.home = cortexfs.home
        self.server = server
        self.scripts = defaultdict(deque)
        self.heard = defaultdict(list)
        cortexfs.use_profile(server.profile())
        server.respond(self._answer)

    def agent(self, name, *script, **fields):
        self.cortexfs.define("agents", name, {"profile": "__active__", "systemPrompt": f"<{name}>", **fields})
        self.script(name, *script)

    def script(self, name, *steps):
        self.scripts[name].extend(steps)

    def template(self, agents, *transitions, name="flow", **fields):
        definition = {"agents": agents, "entryAgent": agents[0], "maxTotalSteps": 20}
        self.cortexfs.define("templates", name, {**definition, "transitions": transitions, **fields})

    def review_loop(self, condition=None, **fields):
        self.template(
            ["worker", "judge"],
            edge("worker", "judge"),
            edge("judge", "worker", condition or until()),
            **fields,
        )

    def run(self, *options, name="flow", message="Mend the parser", code=0):
        return self.cortexfs.events("thread", "run", name, message, *options, code=code)[-1]

    def start(self, name="flow"):
        """The running command, and its thread's id."""
        process = self.cortexfs.start("thread", "run", name, "Mend the parser", "--format", "json")
        return process, json_lines(process.stdout.readline())[0]["threadId"]

    def resume(self, id, *options, code=0):
        return self.cortexfs.events("thread", "resume", id, *options, code=code)[-1]

    def status(self, result):
        """What `thread status` prints, without the cost of starting the command."""
        id = result if isinstance(result, str) else result["threadId"]
        return json.loads(to_json(thread_status(self.home, id)))

    def path(self, result):
        return [
            ":".join(filter(None, (step["agent"], step["stage"]))) for step in self.status(result)["steps"]
        ]

    def artifact(self, result):
        return (self.home.thread_folders / result["threadId"] / "artifact.md").read_text()

    def _answer(self, request):
        name = re.search(r"<([\w-]+)>", request.system)
        name = name[1] if name else "other"
        self.heard[name].append(request)
        step = (
            self.scripts[name].popleft() if self.scripts[name] else Reply(f"{name} has no script", status=400)
        )
        return step(request) if callable(step) else step


def result_of(process):
    stdout = process.stdout.read()
    process.wait(60)
    return json_lines(stdout)[-1]
