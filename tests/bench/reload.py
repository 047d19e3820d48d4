"""How soon a saved prompt is in use, with 1,000 definitions loaded: `python tests/bench/reload.py`."""

import asyncio
import json
import statistics
import tempfile
import time
from pathlib import Path

from cortexfs.config.defaults import copy_defaults
from cortexfs.config.library import Config
from cortexfs.home.create import ensure_home
from cortexfs.home.paths import Home


def populate(home):
    copy_defaults(home)
    for number in range(500):
        name = f"n{number}"
        agent = {"name": name, "directive": f"file:{name}.md"}
        template = {"shell": "worker-review", "worker": "coder", "reviewer": name}
        (home.prompts / "directives" / f"{name}.md").write_text("x" * 2000)
        (home.definitions / "agents" / f"{name}.json").write_text(json.dumps(agent))
        (home.definitions / "templates" / f"{name}.json").write_text(json.dumps(template))


async def measure(home):
    config, notices, delays = Config(home), asyncio.Queue(), []
    config.current.load_all()
    watcher = asyncio.create_task(config.watch(notices.put, resident=True))
    for number in range(10):
        (home.prompts / "directives" / "n3.md").write_text(text := f"Version {number}")
        saved = time.monotonic()
        while config.current.template("n3").agents["n3"].directive != text:
            await asyncio.sleep(0.002)
        delays.append(time.monotonic() - saved)
        await notices.get()
    watcher.cancel()
    return delays[1:]  # The first edit also waits for the watcher to start.


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        scratch = Home(Path(folder, "home"))
        ensure_home(scratch, populate, lambda data: None)
        seconds = asyncio.run(measure(scratch))
    print(f"median {statistics.median(seconds):.3f} s, worst {max(seconds):.3f} s, of {len(seconds)}")
