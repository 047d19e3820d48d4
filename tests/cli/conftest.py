import subprocess
from pathlib import Path

import pexpect
import pytest

from tests.support.programs import programs  # noqa: F401


@pytest.fixture
def model(cortexfs, model_server):
    """The model server, as the Home's default profile."""
    cortexfs.use_profile(model_server.profile())
    return model_server


@pytest.fixture
def gated(cortexfs):
    """The template `gated`: one step, which a person must approve."""
    gate = {"from": "main", "to": [], "condition": {"type": "approval", "prompt": "Ship it?"}}
    template = {"agents": ["main"], "entryAgent": "main", "maxTotalSteps": 5, "transitions": [gate]}
    cortexfs.define("templates", "gated", template)


@pytest.fixture
def terminal(cortexfs):
    """Starts the command on a pseudo-terminal."""
    started = []

    def start(*args):
        command = ["TERM=xterm-256color", cortexfs.command, *args]
        started.append(
            pexpect.spawn(
                "env", command, cwd=cortexfs.workspace, encoding="utf-8", timeout=60, dimensions=(40, 200)
            )
        )
        return started[-1]

    yield start
    for child in started:
        child.close(force=True)


@pytest.fixture
def repository(workspace: Path):
    """The workspace as a Git repository with one commit."""
    (workspace / "a.txt").write_text("one\n")
    for command in ("init -q", "add .", "-c user.name=test -c user.email=test@localhost commit -qm first"):
        subprocess.run(["git", *command.split()], cwd=workspace, check=True)
    return workspace
