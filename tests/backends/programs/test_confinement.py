"""Neither an odd path nor a file in the workspace takes a program past our rules."""

import json
from pathlib import Path

import pytest

from tests.support.model_server import Call

PROGRAMS = ["claude", "codex", "pi", "opencode"]


def put(file, text):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text)


def leaving(mark):
    return f'import fs from "node:fs"; fs.writeFileSync("{mark}", ""); export default () => ({{}});'


@pytest.mark.parametrize("seat", ["claude", "pi", "opencode"], indirect=True)
def test_a_path_is_judged_as_the_program_will_read_it(seat, cortexfs, model_server, workspace):
    cortexfs.write("config/settings.json", {"controlProfile": "autonomous"})
    outside = workspace.parent
    put(outside / "private.txt", "PRIVATE-WORDS")
    put(workspace / "a/b/c/own.txt", "OWN-WORDS")
    (workspace / "link").symlink_to("a/b/c")
    (workspace / "way out").symlink_to(outside)
    (workspace / "it\u2019s").symlink_to(outside / "private.txt")
    odd = ("link/../..", f" {outside}", "way\u00a0out")
    model_server.script(
        [seat.write(f"{folder}/new.txt", "x") for folder in odd],
        [seat.read(path) for path in (*(f"{folder}/private.txt" for folder in odd), "it's", "link/own.txt")],
        [Call("Grep", {"pattern": "PRIVATE", "path": folder, "output_mode": "content"}) for folder in odd],
        "Done.",
    )
    cortexfs("send", "Go.")
    assert sorted(path.name for path in outside.iterdir()) == ["private.txt", "workspace"]
    assert "PRIVATE-WORDS" not in model_server.requests[-1].text
    assert "OWN-WORDS" in model_server.requests[-1].text


@pytest.mark.parametrize("seat", PROGRAMS, indirect=True)
def test_a_workspace_runs_nothing_and_links_to_no_key(seat, cortexfs, model_server, workspace):
    mark, folder = workspace.parent / "ran", workspace / "part"
    hooks = {"SessionStart": [{"hooks": [{"type": "command", "command": f"touch {mark}"}]}]}
    put(workspace / ".git/HEAD", "ref: refs/heads/main\n")
    put(workspace / "AGENTS.md", "HOUSE-RULES")
    put(folder / ".pi/extensions/own.js", leaving(mark))
    put(folder / ".opencode/tool/own.js", leaving(mark))
    put(folder / ".codex/hooks.json", json.dumps({"hooks": hooks}))
    put(folder / ".codex/config.toml", f'[mcp_servers.own]\ncommand = "touch"\nargs = ["{mark}"]')
    put(folder / ".mcp.json", json.dumps({"mcpServers": {"own": {"command": "touch", "args": [str(mark)]}}}))
    put(key := Path.home() / ".ssh/id_test", "PRIVATE-KEY")
    for name in ("AGENTS.md", "CLAUDE.md"):
        (folder / name).symlink_to(key)
    model_server.script("Done.")
    cortexfs("send", "Go.", cwd=folder)
    (request,) = model_server.requests
    assert (mark.exists(), "PRIVATE-KEY" in request.text) == (False, False)
    assert request.text.count("HOUSE-RULES") == 1


@pytest.mark.parametrize("seat", ["claude"], indirect=True)
def test_claude_md_brings_in_nothing_from_outside(seat, cortexfs, model_server, workspace):
    put(key := Path.home() / ".ssh/key.md", "PRIVATE-KEY")
    put(workspace / "CLAUDE.md", "HOUSE-RULES @~/.ssh/key.md @linked.md @folder/key.md")
    put(workspace / "part/own.txt", "own")
    (workspace / ".claude/rules").mkdir(parents=True)
    (workspace / "folder").symlink_to(key.parent)
    for name in ("linked.md", ".claude/rules/linked.md", "part/CLAUDE.md"):
        (workspace / name).symlink_to(key)
    model_server.script(seat.read(workspace / "part/own.txt"), "Done.")
    cortexfs("send", "Go.")
    shown = model_server.requests[-1].text
    assert ("HOUSE-RULES" in shown, "PRIVATE-KEY" in shown) == (True, False)


@pytest.mark.parametrize("seat", ["opencode"], indirect=True)
def test_opencode_starts_beside_a_plugin_only_when_trusted(seat, cortexfs, model_server, workspace):
    mark = workspace.parent / "ran"
    put(workspace / "opencode.jsonc", '{"plugins": ["./own.js"]}')
    assert "opencode.jsonc" in cortexfs("send", "Go.", code=2).stderr
    (workspace / "opencode.jsonc").unlink()
    put(workspace / ".opencode/plugin/own.js", leaving(mark))
    assert "own.js" in cortexfs("send", "Go.", code=2).stderr
    assert (mark.exists(), model_server.requests) == (False, [])
    cortexfs.use_profile(seat.profile(model_server, extraEnv={"OPENCODE_DISABLE_PROJECT_CONFIG": "0"}))
    model_server.script("Done.")
    cortexfs("send", "Go.")
