"""The server's resident memory after 5,000 steps and after 50,000."""

import time

from tests.bench.rig import calls_since_last_time
from tests.support.cli import wait_until

MARKS = (5_000, 50_000)
SHORT_THREAD = 250


def in_short_threads(stage, url):
    stage.define_relay("relay", SHORT_THREAD)
    sizes = []
    with stage.serving() as (server, process):
        for steps in range(SHORT_THREAD, MARKS[-1] + 1, SHORT_THREAD):
            run = server.post("/v1/threads", _order(stage))["runId"]
            assert "maxTotalSteps" in server.get(f"/v1/runs/{run}/events")
            if steps in MARKS:
                sizes.append(process.memory_info().rss)
    return sizes


def in_one_thread(stage, url):
    """Measured while the thread still runs, since its end releases what it holds."""
    stage.define_relay("relay", 2 * MARKS[-1])
    sizes, steps = [], 0
    with stage.serving() as (server, process):
        server.post("/v1/threads", _order(stage))
        for mark in MARKS:
            while steps < mark:
                time.sleep(0.2)
                # The model counts the steps, since asking the server would itself take memory.
                steps += wait_until(lambda: calls_since_last_time(url))
            sizes.append(process.memory_info().rss)
    return sizes


def _order(stage):
    return {"template": "relay", "message": "hi", "workspace": str(stage.cortexfs.workspace)}
