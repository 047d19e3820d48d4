"""`cortexfs mcp`, driven by the protocol's own client."""

import asyncio
import json
import os
from contextlib import asynccontextmanager

import pytest
from mcp import ClientSession, StdioServerParameters, stdio_client

from tests.support.model_server import Call, Reply


@pytest.fixture
def connect(cortexfs, model_server, workspace, tmp_path):
    cortexfs.use_profile(model_server.profile())

    @asynccontextmanager
    async def connected():
        server = StdioServerParameters(
            command=cortexfs.command, args=["mcp"], env=dict(os.environ), cwd=workspace
        )
        with (tmp_path / "mcp.log").open("a") as log:
            async with stdio_client(server, log) as streams, ClientSession(*streams) as session:
                await session.initialize()

                async def call(tool, **arguments):
                    result = await session.call_tool(tool, arguments)
                    return result.content[0].text if result.is_error else json.loads(result.content[0].text)

                yield call

    yield connected
    cortexfs("stop")


async def test_a_client_launches_watches_and_collects_work_that_outlives_it(connect, model_server, workspace):
    model_server.script("Found it.", Reply("Never.", broken="hang"))
    model_server.script(Call("Bash", {"command": "until [ -e go ]; do sleep 0.05; done"}), "Outlived.")
    async with connect() as call:
        assert "coder-review" in [each["name"] for each in (await call("agents"))["templates"]]
        task = {"description": "Look", "prompt": "Look around.", "subagent_type": "explorer"}
        done = await call("task", **task, output={"mode": "final_response"})
        assert (done["status"], done["output"]) == ("completed", "Found it.")

        hung = await call("task", **task, background=True)
        await asyncio.to_thread(model_server.wait_for, 2)
        await call("task_cancel", task_id=hung["id"])
        assert [each["status"] for each in await call("task_list")] == ["cancelled", "completed"]
        assert "nobody" in await call("task", **task | {"subagent_type": "nobody"})
        assert "ctx_missing" in await call("task_output", task_id="ctx_missing")
        assert "max_cost" in await call("thread_start", template="main", message="x", maxCost=1)
        assert "baseRef" in await call("task", **task, worktree={"base_ref": "main"})
        started = await call("thread_start", template="main", message="Wait for it.", max_cost=1.5)

    (workspace / "go").touch()
    async with connect() as call:
        thread = await call("thread_status", thread_id=started["threadId"], block=True)
        assert (thread["status"], thread["steps"][0]["output"]) == ("completed", "Outlived.")


async def test_a_cancelled_task_names_its_branch_and_a_deleted_one_leaves_the_list(
    connect, cortexfs, model_server, repository
):
    write = Call("Write", {"file_path": "new.txt", "content": "child"})
    model_server.script("Done.", write, Reply("Never.", broken="hang"))
    async with connect() as call:
        task = {"description": "Write", "prompt": "Write it.", "subagent_type": "main"}
        done = await call("task", **task)
        hung = await call("task", **task, background=True, worktree={})
        await asyncio.to_thread(model_server.wait_for, 3)
        await call("task_cancel", task_id=hung["id"])
        assert "committed" in (await call("task_output", task_id=hung["id"]))["worktree"]["kept"]
        cortexfs("session", "delete", done["parentId"])
        assert [each["id"] for each in await call("task_list")] == [hung["id"]]
