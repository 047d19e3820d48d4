"""Skills, MCP servers, web pages, formatters and language servers."""

import hashlib
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from cortexfs.config.definitions import Agent
from cortexfs.errors import CortexError
from cortexfs.tools.events import SkillLoaded

SERVER = str(Path(__file__).with_name("mcp_server.py"))
STDIO = {"command": sys.executable, "args": [SERVER], "env": {"GREETING": "${WORD:-hello}"}}
ALLOW_MCP = [{"tool": "mcp__*", "action": "allow"}]


def add_skill(bench, content):
    folder = bench.home.plugins / "kit" / "skills" / "release"
    folder.mkdir(parents=True)
    (folder / "SKILL.md").write_bytes(content)
    bench.new_turn(Agent("coder", plugin_dirs=("plugins/kit",)))
    return folder


async def test_a_skill_is_listed_loaded_and_recorded(bench):
    text = "---\nname: release\ndescription: >\n  Cut a\n  release.\ntags: [a]\n---\nTag $ARGUMENTS.\n"
    content = text.replace("\n", "\r\n").encode("utf-8-sig")
    folder = add_skill(bench, content)
    (folder / "notes.md").write_text("More.")
    assert bench.toolbox.visible[-1].description.endswith("- release: Cut a release.")
    assert (await bench.ok("Skill", skill="kit:release", args="v2")).endswith("\n\nTag v2.")
    (event,) = bench.events(SkillLoaded)
    assert (event.sha256, bench.content(event.content)) == (hashlib.sha256(content).hexdigest(), content)
    assert await bench.ok("Read", file_path=str(folder / "notes.md")) == "1\tMore."
    assert await bench.ok("Bash", command=f"cat {folder}/notes.md") == "More."
    assert "release" in await bench.fails("Skill", skill="other")


async def test_a_description_may_be_prose_with_colons(bench):
    add_skill(bench, b"---\nname: release\ndescription: Use when: asked to ship\nlicense: MIT\n---\nTag it.")
    assert bench.toolbox.visible[-1].description.endswith("- release: Use when: asked to ship")


async def test_a_broken_skill_names_its_file(bench):
    add_skill(bench, b"---\nname: [\n---\n")
    with pytest.raises(CortexError, match=r"SKILL\.md cannot be used: its frontmatter"):
        _ = bench.names


async def test_a_stdio_server(bench):
    bench.configure(mcpServers={"notes": STDIO})
    await bench.toolbox.open()
    assert "Permission denied" in await bench.fails("mcp__notes__add", a=1, b=2)
    bench.configure(mcpServers={"notes": STDIO}, permissions=ALLOW_MCP)
    await bench.toolbox.open()
    assert await bench.ok("mcp__notes__add", a=1, b=2) == "3"
    assert await bench.ok("mcp__notes__greeting") == "hello"
    await bench.fails("mcp__notes__add", a="one")
    assert (await bench.call("mcp__notes__screenshot")).pictures[0].media_type == "image/png"
    assert "notes://today" in await bench.ok("mcp__notes__read_resource")
    assert await bench.ok("mcp__notes__read_resource", uri="notes://today") == "Buy milk."
    assert b'"uri":"notes://today"' in bench.content(bench.log.history()[-1].original)
    assert "failed" in await bench.fails("mcp__notes__crash")
    assert await bench.ok("mcp__notes__add", a=2, b=2) == "4"


async def test_the_browser_group_over_http_loads_on_demand(bench):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = subprocess.Popen(
            [sys.executable, SERVER, str(listener.fileno())], pass_fds=[listener.fileno()]
        )
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
    try:
        rules = [*ALLOW_MCP, {"tool": "mcp__Browser__crash", "action": "deny"}]
        bench.configure(
            mcpServers={"Browser": {"url": url, "headers": {"X-Greeting": "hi"}}}, permissions=rules
        )
        await bench.toolbox.open()
        assert not [name for name in bench.names if name.startswith("mcp__")]
        assert (await bench.ok("search_tools", query="picture")).startswith("mcp__Browser__screenshot")
        assert "crash" not in await bench.ok("expand_tools", groups=["Browser"])
        assert await bench.ok("mcp__Browser__greeting") == "hi"
    finally:
        server.kill()
        server.wait()
    await bench.fails("mcp__Browser__greeting")


@pytest.mark.parametrize(
    ("server", "cause"),
    [
        ({"command": "not-installed"}, "no such program"),
        ({"command": "sh", "args": ["-c", "echo no licence >&2"]}, "no licence"),
        ({"command": "${UNSET}"}, "UNSET is not set"),
    ],
)
async def test_a_broken_server_is_named_unless_the_agent_has_no_use_for_it(bench, server, cause):
    bench.configure(mcpServers={"notes": server})
    with pytest.raises(CortexError, match=f"(?s){cause}.*mcpServers.notes"):
        await bench.toolbox.open()
    bench.new_turn(Agent("reader", tools=("Read",)))
    await bench.toolbox.open()


async def test_web_pages(bench):
    async def serve(request):
        if target := request.query.get("to"):
            raise web.HTTPFound(target)
        if "bytes" in request.query:
            return web.Response(body=bytes.fromhex(request.query["bytes"]))
        if "old" in request.query:
            return web.Response(text="日本", content_type="text/html", charset="shift_jis")
        return web.Response(
            text="<script>x()</script><h1>Title</h1><p>A &amp; <a href='/b'>B</a>", content_type="text/html"
        )

    app = web.Application()
    app.router.add_get("/", serve)
    async with TestServer(app) as server, TestServer(web.Application()) as other:
        url = str(server.make_url("/"))
        assert "Permission denied" in await bench.fails("WebFetch", url=url)
        bench.configure(permissions=[{"tool": "WebFetch", "pattern": "127.0.0.1", "action": "allow"}])
        assert await bench.ok("WebFetch", url=f"{url}?to=/") == "Title\n\nA & B (/b)"
        assert b"<script>" in bench.content(bench.log.history()[-1].original)
        assert "another server" in await bench.fails("WebFetch", url=f"{url}?to={other.make_url('/')}")
        assert await bench.ok("WebFetch", url=f"{url}?old") == "日本"
        assert "only 2 characters" in await bench.fails("WebFetch", url=f"{url}?old", offset=2)
        assert await bench.ok("WebFetch", url=f"{url}?bytes=6869") == "hi"
        assert "not text" in await bench.fails("WebFetch", url=f"{url}?bytes=ff69")
        assert "404" in await bench.fails("WebFetch", url=f"{url}missing")
    assert "must begin" in await bench.fails("WebFetch", url=bench.workspace.as_uri())


async def test_a_real_language_server_reports_a_broken_edit(bench):
    bench.configure(lsp={"ruff": {}}, formatter={"ruff": {}})
    assert "ruff reformatted" in await bench.ok("Write", file_path="a b.py", content="x=1\nprint(x)\n")
    assert (bench.workspace / "a b.py").read_text() == "x = 1\nprint(x)\n"
    text = await bench.ok("Edit", file_path="a b.py", old_string="print(x)", new_string="print(y)")
    assert "line 2:7 error: Undefined name `y`" in text
    assert await bench.ok("Edit", file_path="a b.py", old_string="(y)", new_string="(x)") == "Edited a b.py."
    bench.configure(lsp={"ruff": {}}, lspDiagnostics=False)
    assert await bench.ok("Write", file_path="b.py", content="print(y)\n") == "Wrote b.py."


async def test_missing_programs_do_not_fail_the_edit(bench):
    missing = {"own": {"command": ["not-installed"], "extensions": [".py"]}}
    bench.configure(lsp=missing, formatter=missing)
    text = await bench.ok("Write", file_path="a.py", content="")
    assert "formatter own failed" in text
    assert "did not check the file: it exited" in text
