"""A small review loop on the loopback model server, for tests that need real records."""

import subprocess
from decimal import Decimal

from tests.support.model_server import Call

CALL_COST = Decimal("0.00045")
ADD_TASK = ("task", "add", "--project", "app", "--text", "t", "--done-when", "d", "--template", "default")
RECORDED_CALL = """
import os, urllib.request as web
url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
headers = {"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
web.urlopen(web.Request(url, b'{"model": "m", "messages": []}', headers)).read()
"""
"""A Python program that makes one call, for `cortexfs record`."""


def set_up(cortexfs, model_server):
    """The template `pair`: a writer, then a critic who must approve. Unscripted calls are answered."""
    cortexfs.use_profile(model_server.profile())
    for name in ("writer", "critic"):
        cortexfs.define(
            "agents", name, {"promptTemplate": f"{name}: {{{{input}}}} ARTIFACT={{{{artifactPath}}}}"}
        )
    review = {"type": "convergence", "marker": "[APPROVED]", "maxIterations": 2}
    transitions = [
        {"from": "writer", "to": "critic", "condition": {"type": "always"}},
        {"from": "critic", "to": "writer", "condition": review},
    ]
    pair = {"name": "pair", "agents": ["writer", "critic"], "transitions": transitions}
    cortexfs.define("templates", "pair", pair | {"entryAgent": "writer", "maxTotalSteps": 8})
    model_server.respond("[APPROVED]")


def artifact_of(request):
    return request.text.rpartition("ARTIFACT=")[2].partition("artifact.md")[0] + "artifact.md"


def write_artifact(text):
    return lambda request: Call("Write", {"file_path": artifact_of(request), "content": text})


def calls_paid(stats):
    """How many default replies the stated total pays for."""
    return Decimal(str(stats["accounting"]["usd"]["total"])) / CALL_COST


def git(folder, *arguments):
    command = ["git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@localhost", *arguments]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout
