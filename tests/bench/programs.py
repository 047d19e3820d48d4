"""What cortexfs adds to an agent program: `python -m tests.bench.programs`.

Everything runs against the scripted model server, in a scratch Home.
"""

import http.client
import json
import os
import subprocess
import sys
import tempfile
import time
from datetime import datetime
from itertools import pairwise
from pathlib import Path
from statistics import median
from urllib.parse import urlsplit

from cortexfs.home.paths import Home
from tests.support.cli import Cortexfs
from tests.support.model_server import ModelServer
from tests.support.programs import KEY, KEY_NAME, PROGRAMS, SEATS

CALLS, STEPS = 500, 30


def first_bytes(direct):
    """Run under `cortexfs record`: milliseconds to the first byte, without and with the recorder."""
    targets = [urlsplit(url) for url in (direct, os.environ["OPENAI_BASE_URL"])]
    connections = [http.client.HTTPConnection(target.netloc) for target in targets]
    headers, times = {"Authorization": f"Bearer {os.environ['OPENAI_API_KEY']}"}, ([], [])
    for number in range(CALLS):
        messages = [
            {"role": "user", "content": "Some context. " * 3500},
            {"role": "user", "content": str(number)},
        ]
        body = json.dumps({"model": "test-model", "stream": True, "messages": messages}).encode()
        for target, connection, taken in zip(targets, connections, times, strict=True):
            time.sleep(0.005)  # A program does not call again before the last call is on the record.
            began = time.perf_counter()
            connection.request("POST", f"{target.path}/chat/completions", body, headers)
            response = connection.getresponse()
            response.read(1)
            taken.append((time.perf_counter() - began) * 1000)
            response.read()
    print(json.dumps([median(taken) for taken in times]))


def step_alone(server, workspace):
    env = {
        "ANTHROPIC_BASE_URL": server.url,
        "ANTHROPIC_API_KEY": KEY,
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    }
    command = ["claude", "-p", "--verbose", "--output-format", "stream-json", "--model", "test-model"]
    began = time.perf_counter()
    subprocess.run(
        command, input=b"Go.", env=os.environ | env, cwd=workspace, capture_output=True, check=True
    )
    return (time.perf_counter() - began) * 1000


def steps_in_a_thread(cortexfs):
    cortexfs.define("agents", "runner", {})
    again = {"from": "runner", "to": "runner", "condition": {"type": "always"}}
    template = {
        "agents": ["runner"],
        "transitions": [again],
        "entryAgent": "runner",
        "maxTotalSteps": STEPS + 1,
    }
    cortexfs.define("templates", "laps", template)
    events = cortexfs.events("thread", "run", "laps", "Go.", code=1)
    starts = [datetime.fromisoformat(event["at"]) for event in events if event["type"] == "step_started"]
    return [(later - earlier).total_seconds() * 1000 for earlier, later in pairwise(starts)]


def main(scratch, server):
    path = f"{PROGRAMS}{os.pathsep}{os.environ['PATH']}"
    os.environ.clear()
    os.environ.update({"PATH": path, "HOME": str(scratch), KEY_NAME: KEY, "PYTHONPATH": str(Path.cwd())})
    (workspace := scratch / "workspace").mkdir()
    cortexfs = Cortexfs(Home.locate(), workspace)
    cortexfs.use_profile(SEATS["claude"].profile(server), chat=server.profile())
    server.respond("Done.")

    client = (sys.executable, "-m", "tests.bench.programs", server.base_url())
    direct, relayed = json.loads(cortexfs("record", "--profile", "chat", "--", *client).stdout)
    print(f"First byte, 50 kB request: {direct:.2f} ms direct, {relayed:.2f} ms recorded")
    alone = median(step_alone(server, workspace) for _ in range(STEPS))
    first, *later = steps_in_a_thread(cortexfs)
    print(f"Claude Code, one step: {alone:.0f} ms alone, {median(later):.0f} ms in a thread")
    print(f"The first step of a process, which loads the libraries: {first:.0f} ms")


if __name__ == "__main__":
    if len(sys.argv) > 1:
        first_bytes(sys.argv[1])
    else:
        with tempfile.TemporaryDirectory() as folder, ModelServer() as model_server:
            main(Path(folder), model_server)
