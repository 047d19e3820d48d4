"""Several programs in one record, and what reaches a program besides its first prompt."""

import base64
import struct
import zlib

import pytest

from tests.support.cli import json_lines, wait_until
from tests.support.model_server import Call, Reply, Usage
from tests.support.model_streams import frame
from tests.support.programs import journal


def test_a_relay_of_three_programs_records_what_the_server_saw(
    programs, cortexfs, model_server, workspace, home
):
    names = ["codex", "claude", "pi"]
    cortexfs.use_profile(
        model_server.profile(), **{name: programs[name].profile(model_server) for name in names}
    )
    for number, name in enumerate(names, 1):
        cortexfs.define("agents", name, {"profile": name})
        usage = Usage(input=100 * number, output=10 * number, cache_read=number, reasoning=0)
        model_server.script(
            Reply("Overloaded.", status=503, usage=None),
            Reply(calls=[programs[name].shell(f"echo {name} >> relay.txt")], usage=usage),
            Reply(f"{name} is done.", usage=usage),
        )
    edges = [{"from": a, "to": b, "condition": {"type": "always"}} for a, b in (names[:2], names[1:])]
    template = {"agents": names, "transitions": edges, "entryAgent": "codex", "maxTotalSteps": 5}
    cortexfs.define("templates", "relay", template)
    accounting = cortexfs.events("thread", "run", "relay", "Pass it on.")[-1]["accounting"]
    assert (workspace / "relay.txt").read_text().split() == names
    assert "claude is done." in model_server.requests[-1].text
    assert (accounting["calls"], accounting["attempts"]) == (6, len(model_server.requests))
    assert accounting["tokens"] == {
        "input": 1200,
        "cacheRead": 12,
        "cacheWrite": 0,
        "output": 120,
        "reasoning": 0,
    }
    assert accounting["usd"]["total"] == pytest.approx((1200 * 3 + 12 * 0.3 + 120 * 15) / 1e6)


def test_a_program_at_its_limit_hands_its_turn_to_the_fallback(programs, cortexfs, model_server, workspace):
    claude, spare = programs["claude"], programs["api"].profile(model_server)
    cortexfs.use_profile(claude.profile(model_server, fallback=["spare"]), spare=spare)
    (workspace / "a").write_text("in a")
    (workspace / "b").write_text("in b")
    limit = Reply("Usage limit.", status=429, headers={"Retry-After": "3600"})
    model_server.script([claude.read(workspace / "a"), claude.read(workspace / "b")], limit, "Taken over.")
    assert cortexfs("send", "Read both.").stdout == "Taken over.\n"
    assert sorted(text[-4:] for text in model_server.requests[-1].tool_results) == ["in a", "in b"]


@pytest.mark.parametrize("seat", ["claude", "codex", "pi"], indirect=True)
def test_steering_and_images_reach_the_model(seat, cortexfs, model_server, workspace):
    (workspace / "dot.png").write_bytes(png())
    model_server.script(seat.shell("touch waiting; until [ -e go ]; do sleep 0.05; done"), "Steered.")
    process = cortexfs.start("send", "Wait.", "--file", "dot.png", "--format", "json")
    session = json_lines(process.stdout.readline())[0]["sessionId"]
    wait_until((workspace / "waiting").exists)
    cortexfs("session", "steer", session, "Turn left.")
    (workspace / "go").touch()
    assert process.wait() == 0
    first, second = model_server.requests
    assert base64.b64encode(png()) in first.raw
    assert second.text.count("Turn left.") == 1


def test_codex_asks_before_each_patch(programs, cortexfs, model_server, workspace, home):
    def patch(path):
        text = f"*** Begin Patch\n*** Add File: {path}\n+patched\n*** End Patch\n"
        item = {"type": "custom_tool_call", "id": path, "call_id": path, "name": "apply_patch", "input": text}
        usage = {"input_tokens": 1, "output_tokens": 1, "total_tokens": 2}
        done = {"id": "r", "status": "completed", "output": [item], "usage": usage}
        events = [
            {"type": "response.output_item.done", "output_index": 0, "item": item},
            {"type": "response.completed", "response": done},
        ]
        return Reply(raw=[frame(event) for event in events])

    cortexfs.use_profile(programs["codex"].profile(model_server, model="gpt-5.5"))
    cortexfs.write(
        "config/settings.json", {"permissions": [{"tool": "Write", "pattern": "*.lock", "action": "deny"}]}
    )
    model_server.script(patch("a.txt"), patch("a.lock"), "Patched.")
    cortexfs("send", "Patch.")
    assert [path.name for path in workspace.iterdir()] == ["a.txt"]
    assert [event["authorization"]["decision"] for event in journal(home, "tool.started")] == [
        "allow",
        "deny",
    ]
    assert "mcp__cortex" in model_server.requests[0].tool_names


def test_opencode_asks_about_every_file_of_a_patch(programs, cortexfs, model_server, workspace, home):
    def patch(*sections):
        return Call("apply_patch", {"patchText": "\n".join(["*** Begin Patch", *sections, "*** End Patch"])})

    cortexfs.use_profile(programs["opencode"].profile(model_server, model="gpt-5.5"))
    cortexfs.write(
        "config/settings.json", {"permissions": [{"tool": "Write", "pattern": "*.lock", "action": "deny"}]}
    )
    (workspace / "kept.lock").write_text("kept\n")
    model_server.script(
        patch("*** Add File: a.txt\n+a"),
        patch("*** Add File: b.txt\n+b", "*** Delete File: kept.lock"),
        patch("*** Update File: a.txt\n*** Move to: a.lock\n@@\n-a\n+b"),
        "Patched.",
    )
    cortexfs("send", "Patch.")
    assert sorted(path.name for path in workspace.iterdir()) == ["a.txt", "kept.lock"]
    assert [event["authorization"]["by"] for event in journal(home, "tool.started")] == [
        "default",
        "rule",
        "rule",
    ]


def test_a_program_delegates_to_another_and_cancelling_ends_both(programs, cortexfs, model_server, workspace):
    claude, codex = programs["claude"], programs["codex"]
    cortexfs.use_profile(claude.profile(model_server), codex=codex.profile(model_server))
    cortexfs.write("config/settings.json", {"cortex": {"categories": {"other": {"profile": "codex"}}}})
    task = claude.ours("task", description="Look", prompt="Look.", subagent_type="main", category="other")
    model_server.script(task, "The child's finding.", task, codex.shell("touch waiting; sleep 600"))
    process = cortexfs.start("send", "Delegate.", "--format", "json")
    session = json_lines(process.stdout.readline())[0]["sessionId"]
    wait_until((workspace / "waiting").exists)
    cortexfs("session", "cancel", session)
    assert (process.wait(), process.stderr.read()) == (130, "")
    assert "The child's finding." in model_server.requests[2].tool_results[0]
    statuses = [row["status"] for row in cortexfs.json("delegate", "list", "--session", session)]
    assert statuses == ["cancelled", "completed"]


def test_doctor_names_each_program_and_what_it_lacks(programs, cortexfs, model_server):
    profiles = {name: seat.profile(model_server) for name, seat in programs.items()}
    cortexfs.use_profile({"backend": "codex"}, gone={"backend": "pi", "command": ["no-such-pi"]}, **profiles)
    said = cortexfs("doctor", code=None).stdout
    for text in ("Claude Code 2.1", "Codex 0.177", "PI 1.11", "opencode 1.19", "codex login", "no-such-pi"):
        assert text in said


def png():
    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    header, rows = struct.pack(">IIBBBBB", 1, 1, 8, 0, 0, 0, 0), zlib.compress(b"\0\0")
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", rows) + chunk(b"IEND", b"")


@pytest.mark.parametrize("seat", ["opencode"], indirect=True)
def test_a_filtered_reply_is_not_taken_as_finished(seat, cortexfs, model_server):
    choice = b'{"index": 0, "delta": {"content": "[APPROVED]"}, "finish_reason": "content_filter"}'
    model_server.respond(Reply(raw=b'data: {"choices": [%s]}\n\ndata: [DONE]\n\n' % choice))
    assert cortexfs.events("send", "Review.", code=2)[-1]["status"] == "failed"
