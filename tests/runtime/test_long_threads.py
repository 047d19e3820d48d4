"""What a thread of many steps leaves on disk, and in its owner's memory."""

import gc
import json
import weakref

from cortexfs.reports.views import rebuild_views
from tests.support.runtime import opened, until


async def relay(runtime, workspace, steps):
    edges = [{"from": a, "to": b, "condition": {"type": "always"}} for a, b in ("ab", "ba")]
    template = {"name": "relay", "agents": ["a", "b"], "entryAgent": "a", "transitions": edges}
    path = runtime.home.definitions / "templates" / "relay.json"
    path.write_text(json.dumps(template | {"maxTotalSteps": steps}))
    handle = await runtime.run_thread("relay", "Go.", workspace=workspace)
    assert (await handle.wait()).stop_reason == "max_iterations"
    return handle.tree


def views(folder):
    found = {path.name: json.loads(path.read_text()) | {"journalOffset": 0} for path in folder.glob("*.json")}
    return found | {"transcript": (folder / "transcript.md").read_text()}


async def test_views_written_along_the_way_equal_those_made_afresh(home, model_server, workspace):
    model_server.respond(lambda request: f"Reply {len(model_server.requests)}.")
    async with opened(home, model_server, agents={"a": {}, "b": {"persistSession": True}}) as runtime:
        tree = await relay(runtime, workspace, 9)
    written = views(tree.folder)
    for path in [*tree.folder.glob("*.json"), tree.folder / "transcript.md"]:
        path.unlink()

    rebuild_views(home, tree.key)

    assert len(written) == 9
    assert views(tree.folder) == written


async def test_a_server_lets_go_of_a_finished_thread(home, model_server, workspace):
    model_server.respond(lambda request: "Done.")
    async with opened(home, model_server, resident=True, agents={"a": {}, "b": {}}) as runtime:
        tree = weakref.ref(await relay(runtime, workspace, 3))

        assert await until(lambda: gc.collect() >= 0 and tree() is None)
