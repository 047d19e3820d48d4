"""`serve`, `stop`, and the commands that go through a server."""

import json
import os
import signal
import stat
import threading

import psutil
import pytest

from tests.support.cli import json_lines, wait_until
from tests.support.model_server import Call, Reply


def detach(cortexfs, template="coder-review"):
    return cortexfs("thread", "run", template, "fix it", "--detach").stdout.strip()


def reaches(server, thread, status):
    return wait_until(lambda: server.get(f"/v1/threads/{thread}")["status"] == status)


def test_a_detached_server_starts_reports_and_stops(cortexfs, home):
    owner = cortexfs.json("serve", "--port", "0", "--detach")["owner"]
    try:
        assert cortexfs.json("status")["owner"] == owner
        assert "token" not in owner
        assert stat.S_IMODE((home.run / "owner.json").stat().st_mode) == 0o600
        assert f"{owner['url']}/#token=" in cortexfs("status").stdout
        assert str(owner["pid"]) in cortexfs("serve", "--port", "0", "--detach", code=2).stderr
        token = json.loads((home.run / "owner.json").read_text())["token"]
    finally:
        assert cortexfs.json("stop") == {"stopped": owner["pid"]}
    assert token not in (home.run / "server.log").read_text()
    assert cortexfs.json("status") == {"owner": None}
    assert "No server" in cortexfs("stop").stderr


def test_a_detached_server_that_cannot_start_says_why(cortexfs, model):
    taken = model.url.rpartition(":")[2]
    assert f"Port {taken} cannot be used" in cortexfs("serve", "--port", taken, "--detach", code=2).stderr


def test_a_second_owner_is_refused_and_a_killed_one_needs_no_clearing_up(cortexfs, model):
    first = cortexfs.serve()
    assert str(first.process.pid) in cortexfs("serve", "--port", "0", code=2).stderr
    first.process.kill()
    first.process.wait()
    second = cortexfs.serve()
    second.process.send_signal(signal.SIGTERM)
    assert second.process.wait() == 0


def test_a_run_gives_the_same_events_through_a_server(cortexfs, model, workspace):
    (workspace / "a.txt").write_text("in the command's directory")

    def shapes():
        model.script(Call("Read", {"file_path": "a.txt"}), "Done.")
        return [
            (event["seq"], event["type"], event.get("text"), *event)
            for event in cortexfs.events("send", "hi")
        ]

    alone = shapes()
    cortexfs.serve(cwd="/")
    assert shapes() == alone


def test_attach_uses_only_the_server_that_it_names(cortexfs, model, tmp_path):
    model.respond("Hello.")
    server, elsewhere = cortexfs.serve(), tmp_path / "elsewhere"
    assert cortexfs("send", "hi", "--attach", server.url).stdout == "Hello.\n"
    attach = ("send", "hi", "--attach", server.url, "--home", elsewhere)
    assert "CORTEX_TOKEN" in cortexfs(*attach, code=2).stderr
    cortexfs(*attach, env={"CORTEX_TOKEN": server.token})
    assert not elsewhere.exists()
    cortexfs("send", "hi", "--attach", model.url, code=2)
    assert not any(server.token in str(request.headers) for request in model.requests)


def test_a_detached_thread_is_watched_and_told_something(cortexfs, model):
    release = threading.Event()
    model.script(lambda _: release.wait(60) and "Made.", "[APPROVED]")
    cortexfs.serve()
    thread = detach(cortexfs)
    watching = cortexfs.start("thread", "watch", thread, "--format", "json")
    cortexfs("thread", "reply", thread, "mind the docs")
    release.set()
    assert json_lines(watching.communicate()[0])[-1]["stopReason"] == "converged"
    assert watching.returncode == 0
    assert "mind the docs" in model.requests[1].text


def test_a_permission_waits_for_its_answer_across_a_restart(cortexfs, model, tmp_path):
    outside = Call("Write", {"file_path": str(tmp_path / "out.txt"), "content": "x"})
    model.respond(lambda request: "Done." if (tmp_path / "out.txt").exists() else outside)
    server = cortexfs.serve()
    thread = detach(cortexfs, "main")
    reaches(server, thread, "waiting")
    cortexfs("stop")
    assert cortexfs.json("thread", "status", thread)["status"] == "waiting"
    server = cortexfs.serve()
    (asked,) = cortexfs.json("answer")
    assert f"cortexfs answer {asked['id']} yes" in cortexfs("status").stdout
    cortexfs("answer", asked["id"], "yes")
    reaches(server, thread, "completed")
    assert (tmp_path / "out.txt").exists()
    cortexfs("answer", asked["id"], "yes", code=2)


@pytest.mark.usefixtures("gated")
def test_watching_goes_on_through_an_approval(cortexfs, model):
    model.respond("Made.")
    server = cortexfs.serve()
    thread = detach(cortexfs, "gated")
    reaches(server, thread, "waiting")
    watching = cortexfs.start("thread", "watch", thread)
    wait_until(lambda: "Ship it?" in watching.stderr.readline())
    cortexfs("answer", thread, "approve")
    assert watching.wait() == 0


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_command_whose_server_ends_says_so_and_can_resume(cortexfs, model, number):
    model.script(Reply("Hm", broken="hang"), "Done.")
    server = cortexfs.serve()
    sending = cortexfs.start("send", "hi", "--format", "json")
    thread = json.loads(sending.stdout.readline())["threadId"]
    model.wait_for(1)
    os.kill(server.process.pid, number)
    result = json_lines(sending.stdout.read())[-1]
    assert (sending.wait(), result["type"], result["threadId"]) == (2, "result", thread)
    server.process.wait()
    assert cortexfs("thread", "resume", thread).stdout == "Done.\n"


def interrupt_while_the_server_is_stuck(cortexfs, model, server):
    model.respond(Reply("Hm", broken="hang"))
    server.process.send_signal(signal.SIGSTOP)
    sending = cortexfs.start("send", "hi", "--format", "json")
    wait_until(psutil.Process(sending.pid).net_connections)
    sending.send_signal(signal.SIGINT)
    assert "Ctrl-C again" in sending.stderr.readline()
    return sending


def test_ctrl_c_cancels_a_run_that_the_server_has_yet_to_start(cortexfs, model):
    server = cortexfs.serve()
    sending = interrupt_while_the_server_is_stuck(cortexfs, model, server)
    server.process.send_signal(signal.SIGCONT)
    assert sending.wait() == 130
    assert [row["status"] for row in server.get("/v1/threads?all=true")] == ["cancelled"]


def test_a_second_ctrl_c_does_not_wait_for_the_server(cortexfs, model):
    sending = interrupt_while_the_server_is_stuck(cortexfs, model, cortexfs.serve())
    sending.send_signal(signal.SIGINT)
    assert "Left before" in json.loads(sending.communicate()[0])["error"]
    assert sending.returncode == 130


def test_cancel_does_not_guess_between_threads(cortexfs, model):
    model.respond(Reply("Hm", broken="hang"))
    server = cortexfs.serve()
    threads = [cortexfs.events("send", "hi", "--detach")[0]["threadId"] for _ in range(2)]
    refusal = cortexfs("thread", "cancel", code=2).stderr
    assert all(thread in refusal for thread in threads)
    assert [row["status"] for row in server.get("/v1/threads")] == ["running"] * 2


def test_the_api_starts_a_thread_and_its_stream_resumes(cortexfs, model, workspace):
    model.script("Made.", "[APPROVED]")
    server = cortexfs.serve()
    order = {"template": "coder-review", "message": "fix it", "workspace": str(workspace), "maxCost": 0.5}
    path = f"/v1/runs/{server.post('/v1/threads', order)['runId']}/events"
    frames = server.get(path).split("\n\n")
    assert '"stopReason":"converged"' in frames[-2]
    assert server.request("GET", path, headers={"Last-Event-ID": "3"})[1].split("\n\n") == frames[3:]
    assert server.request("POST", "/v1/threads", order | {"workspace": "relative"})[0] == 400
    assert server.request("GET", "/v1/runs/run_0/events")[0] == 404


def test_a_misspelt_inner_field_and_an_odd_path_are_bad_requests(cortexfs, model, workspace):
    server = cortexfs.serve()
    order = {"agent": "coder", "prompt": "x", "workspace": str(workspace), "worktree": {"base_ref": "main"}}
    status, text = server.request("POST", "/v1/delegations", order)
    assert (status, "baseRef" in text["error"]["message"]) == (400, True)
    for path in (".", "/a\0b", "~nobody-at-all/x", "/" + "x" * 5000):
        assert server.request("POST", "/v1/tasks", {"text": "x", "workspace": path})[0] == 400


def test_every_route_needs_the_token_and_no_name_leaves_the_home(cortexfs):
    server = cortexfs.serve()
    paths = server.get("/v1/openapi.json")["paths"]
    assert {"/v1/threads", "/v1/delegations", "/v1/sessions", "/v1/definitions", "/v1/tasks"} <= set(paths)
    for path, methods in paths.items():
        for method in methods:
            assert server.request(method.upper(), path, headers={"Authorization": ""})[0] == 401
            if "{" in path:
                odd = path.replace("{kind}", "agent").replace("{", "..%5C").replace("}", "")
                assert server.request(method.upper(), odd)[0] in (400, 404, 409), (method, path)
    assert server.request("GET", "/page/../../home.json")[0] == 400
    assert server.request("GET", "/v1/threads", headers={"Origin": "http://example.com"})[0] == 403


def test_an_idle_server_is_small(cortexfs):
    server = cortexfs.serve()
    server.get("/v1/threads")
    assert psutil.Process(server.process.pid).memory_info().rss < 100 * 2**20
