"""A runtime in the test's own process, on the scratch Home and the loopback model server."""

import asyncio
import json
import re
import subprocess
from contextlib import asynccontextmanager

from cortexfs.config.first_use import prepare_home
from cortexfs.delegation.state import Delegations
from cortexfs.record.conversation import history
from cortexfs.record.messages import UserMessage
from cortexfs.runtime.runtime import Runtime
from tests.support.model_server import Call


def configure(home, model_server, agents=None, profiles=None, **settings):
    """Create the Home with a `test` profile and a `worker` agent, whose system prompt is WORKER."""
    prepare_home(home)
    profiles = {"test": model_server.profile(), **(profiles or {})}
    (home.config / "profiles.json").write_text(json.dumps({"defaultProfile": "test", "profiles": profiles}))
    (home.config / "settings.json").write_text(json.dumps(settings))
    for name, agent in {"worker": {}, **(agents or {})}.items():
        definition = {"name": name, "systemPrompt": name.upper(), **agent}
        (home.definitions / "agents" / f"{name}.json").write_text(json.dumps(definition))


@asynccontextmanager
async def opened(home, model_server, *, resident=False, **configuration):
    configure(home, model_server, **configuration)
    async with Runtime.open(home, resident=resident) as runtime:
        yield runtime


async def until(probe):
    async with asyncio.timeout(60):
        while not (found := probe()):
            await asyncio.sleep(0.005)
    return found


def task(prompt="work", agent="worker", **arguments):
    return Call("task", {"description": "a task", "prompt": prompt, "subagent_type": agent, **arguments})


def dialogue(model_server, parent, **children):
    """`parent` lists the root's replies in order. Each child agent has a reply, or a function for one."""
    steps = iter(parent)

    def respond(request):
        agent = next((name for name in children if request.system.startswith(name.upper())), None)
        step = children[agent] if agent else next(steps, "Finished.")
        return step(request) if callable(step) else step

    model_server.respond(respond)


def task_id(request):
    return re.findall(r"ctx_\w+", request.text)[-1]


def delegations(tree):
    return list(tree.state(Delegations).all.values())


def notices(tree, session=None):
    """The completion notices that reached a session."""
    messages = history(tree, session or tree.root)
    return [m for m in messages if isinstance(m, UserMessage) and m.origin and m.origin.kind == "task"]


def tool_results(tree, session=None):
    return [message for message in history(tree, session or tree.root) if hasattr(message, "is_error")]


def git(folder, *arguments):
    command = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid", *arguments]
    return subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True).stdout


def make_repository(folder):
    (folder / "README").write_text("hello\n")
    git(folder, "init", "-q")
    git(folder, "add", ".")
    git(folder, "commit", "-qm", "Begin")
