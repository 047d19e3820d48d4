"""The web page, driven in Chromium against a real server."""

import json
import random
import re
import threading

import pytest
from playwright.sync_api import expect

from cortexfs.home.history import History
from tests.support.cli import wait_until
from tests.support.model_server import Call, Reply
from tests.support.repositories import git, repository
from tests.threads.team import Hold

HANG = Reply("Hm", broken="hang")
MARKUP = '<img src="x" onerror="document.title = 1"><script>document.title = 1</script>**plain**'


def start(server, workspace, template="coder-review", message="fix it", **options):
    return server.post(
        "/v1/threads", {"template": template, "message": message, "workspace": str(workspace), **options}
    )


def finish(server, started):
    server.get(f"/v1/runs/{started['runId']}/events")
    return started


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def status(page):
    return page.locator(".heading .badge")


def gated(cortexfs):
    gate = {"from": "main", "to": [], "condition": {"type": "approval", "prompt": "Ship it?"}}
    template = {"agents": ["main"], "entryAgent": "main", "maxTotalSteps": 5, "transitions": [gate]}
    cortexfs.define("templates", "gated", template)
    return "gated"


def edit(page, kind, name, old, new):
    page.goto(f"/#/templates/{kind}/{name}")
    expect(page.get_by_role("heading", name=f"{kind} {name}")).to_be_visible()
    source = page.get_by_role("textbox", name="JSON")
    assert old in source.input_value()
    source.fill(source.input_value().replace(old, new))
    return source


def test_the_token_leaves_the_address_and_is_needed(page):
    assert "token" not in page.url
    page.evaluate("localStorage.clear()")
    page.reload()
    expect(page.get_by_text("cortexfs status")).to_be_visible()


def test_start_watch_and_steer_a_thread(page, model_server, workspace):
    release = threading.Event()
    write = Call("Write", {"file_path": "new.txt", "content": "made\n"})
    model_server.script(write, lambda _: release.wait(60) and "Made it.", "[APPROVED]")
    press(page, "New thread")
    page.get_by_label("What should be done?").fill("Add a file")
    page.get_by_label("Template or agent").select_option("coder-review")
    page.get_by_label("Workspace folder").fill(str(workspace))
    press(page, "Start")
    expect(page.locator(".graph .active")).to_contain_text("coder:implement")
    expect(page.get_by_text("coder: Write new.txt")).to_be_visible()
    page.get_by_label("Tell the thread something").fill("mind the docs")
    page.keyboard.press("Enter")
    expect(page.get_by_text("Not yet read: mind the docs")).to_be_visible()
    release.set()
    expect(status(page)).to_have_text("approved")
    assert "mind the docs" in model_server.requests[-1].text
    page.get_by_role("tab", name="Steps").focus()
    page.keyboard.press("ArrowLeft")
    expect(page.locator("pre .added").last).to_have_text("+made")


def test_cancel_asks_first(page, server, model_server, workspace):
    model_server.respond(HANG)
    start(server, workspace)
    page.get_by_role("link", name="fix it").click()
    press(page, "Cancel")
    press(page, "Cancel it")
    expect(status(page)).to_have_text("cancelled")


def test_a_failed_thread_is_resumed(page, server, model_server, workspace):
    model_server.script("Made.", Reply("no such model", status=404), "[APPROVED]")
    page.goto(f"/#/threads/{finish(server, start(server, workspace))['threadId']}")
    press(page, "Resume")
    expect(status(page)).to_have_text("approved")
    assert len(model_server.requests) == 3


def test_a_gate_is_sent_back_and_then_approved(page, cortexfs, server, model_server, workspace):
    model_server.respond("Made.")
    page.goto(f"/#/threads/{start(server, workspace, gated(cortexfs))['threadId']}")
    expect(page.locator("#asking")).to_have_text("1")
    page.get_by_label("A note").fill("smaller, please")
    page.keyboard.press("Enter")
    expect(page.locator("details")).to_have_count(2)
    assert "smaller, please" in model_server.requests[1].prompt
    press(page, "Approve")
    expect(status(page)).to_have_text("approved")


def test_a_permission_and_a_question_are_answered(page, server, model_server, workspace, tmp_path):
    choice = {"question": "Which colour?", "options": [{"label": "Red"}, {"label": "Blue"}]}
    outside = Call("Write", {"file_path": str(tmp_path / "out.txt"), "content": "x"})
    model_server.script(outside, Call("AskUserQuestion", {"questions": [choice]}), "Done.")
    started = start(server, workspace, "main")
    page.get_by_role("link", name="Questions").click()
    press(page, "Allow")
    press(page, "Blue")
    finish(server, started)
    assert (tmp_path / "out.txt").exists()
    assert "Blue" in model_server.requests[-1].tool_results[-1]
    expect(page.get_by_text("Nothing is waiting for you.")).to_be_visible()


def test_a_question_cannot_be_disguised_or_answered_by_mistake(
    page, server, model_server, workspace, tmp_path
):
    names = ["out\u202etxt.sh", "second"]
    model_server.script(
        *(Call("Write", {"file_path": str(tmp_path / name), "content": "x"}) for name in names)
    )
    model_server.respond("Done.")
    page.get_by_role("link", name="Questions").click()
    for number in (1, 2):
        start(server, workspace, "main")
        expect(page.locator(".question")).to_have_count(number)
    expect(page.locator("main pre").first).to_contain_text("out\\u202etxt.sh")
    allow = page.get_by_role("button", name="Allow").last
    allow.dispatch_event("click", {"detail": 2})
    page.get_by_role("button", name="Deny").last.click()
    expect(page.locator(".question")).to_have_count(1)
    assert not (tmp_path / "second").exists()


def test_a_worktree_is_started_and_landed(page, cortexfs, model_server, workspace):
    repository(workspace)
    cortexfs.write("config/settings.json", {"workspaces": {str(workspace): {"setup": "sleep 1"}}})
    model_server.script(Call("Write", {"file_path": "new.txt", "content": "made\n"}), "Made.", "[APPROVED]")
    press(page, "New thread")
    page.get_by_label("What should be done?").fill("Add a file\nand keep it short")
    page.get_by_label("Workspace folder").fill(str(workspace))
    page.get_by_label("In a new Git worktree").check()
    press(page, "Start")
    press(page, "Land")
    expect(page.get_by_text("and keep it short")).to_be_visible()
    assert not (workspace / "new.txt").exists()
    press(page, "Land it")
    expect(page.get_by_text("landed", exact=True)).to_be_visible()
    assert (workspace / "new.txt").read_text() == "made\n"


def test_markup_stays_text_in_a_thread_and_its_evidence(page, server, model_server, workspace):
    (workspace / "a.html").write_text(MARKUP)
    model_server.script(Call("Read", {"file_path": "a.html"}), MARKUP)
    finish(server, start(server, workspace, "main", MARKUP))
    page.get_by_role("link", name=MARKUP).click()
    page.locator("summary").click()
    expect(page.locator("pre.prose")).to_have_text(MARKUP)
    page.get_by_role("link", name="Transcript and tool calls").click()
    expect(page.locator(".message.assistant pre")).to_have_text(MARKUP)
    expect(page.locator(".tree a")).to_have_text(["root", "main$0.0009"])
    page.locator("summary", has_text="a.html").click()
    expect(page.locator("details pre").last).to_contain_text(MARKUP)
    page.get_by_role("tab", name="Attempts").click()
    page.locator("summary", has_text="test-model").first.click()
    expect(page.get_by_role("tabpanel", name="Attempts").locator("pre").first).to_contain_text('"messages"')
    page.get_by_role("tab", name="Timeline").click()
    expect(page.locator(".timeline")).to_have_count(3)
    page.get_by_role("tab", name="Costs").click()
    expect(page.get_by_role("tabpanel", name="Costs")).to_contain_text("$0.0009")
    expect(page.locator("main img, main script")).to_have_count(0)


def test_two_runs_side_by_side(page, server, model_server, workspace):
    model_server.respond("Done.")
    experiment = {"version": 1, "overrides": {"compaction": {"prune": False}}}
    finish(server, start(server, workspace, "main"))
    finish(server, start(server, workspace, "main", experiment=experiment))
    page.get_by_role("link", name="Compare").click()
    press(page, "Compare")
    expect(page.get_by_role("row", name="compaction.prune")).to_contain_text("truefalse")


def test_a_task_tree_and_its_managers_checkpoints(page, server, home):
    fields = {"project": "app", "doneWhen": "it works", "paused": True}
    parent = server.post("/v1/tasks", {**fields, "text": "Build it", "template": "manager"})["id"]
    server.post("/v1/tasks", {**fields, "text": "One part", "template": "coder-review", "parent": parent})
    artifact = home.projects / "app" / "manager" / parent / "artifact.md"
    artifact.parent.mkdir(parents=True, exist_ok=True)
    artifact.write_text("The plan\n")
    assert History(home, lambda _: None).commit_blocking([artifact], "A checkpoint")
    page.get_by_role("link", name="Tasks").click()
    expect(page.locator(".tree ul")).to_contain_text("One part")
    page.get_by_role("link", name="Build it").click()
    page.get_by_text("A checkpoint").click()
    expect(page.locator("pre .added").last).to_have_text("+The plan")


def test_a_task_is_approved_unblocked_resumed_and_paused(page, server, model_server, workspace):
    model_server.respond(HANG)
    fields = {"project": "app", "text": "Build it", "doneWhen": "it works", "template": "main"}
    task = server.post(
        "/v1/tasks", fields | {"paused": True, "approvalNeeded": True, "workspace": str(workspace)}
    )
    server.post(f"/v1/tasks/{task['id']}/state", {"action": "block", "note": "not yet"})
    page.goto(f"/#/tasks/app/{task['id']}")
    for name in ("Approve", "Unblock", "Resume", "Pause"):
        press(page, name)
        expect(page.get_by_role("button", name=name, exact=True)).to_have_count(0)
        if name == "Resume":
            model_server.wait_for(1)
    assert server.get(f"/v1/tasks/{task['id']}")["paused"]


def test_a_copy_takes_the_edited_text_and_replaces_nothing(page, home):
    agents = home.definitions / "agents"
    before = {file: file.read_text() for file in agents.iterdir()}
    edit(page, "agent", "reviewer", "for correctness", "for speed")
    page.get_by_label("A new name").fill("coder")
    press(page, "Save as a copy")
    expect(page.get_by_role("alert")).to_contain_text("already exists")
    page.get_by_label("A new name").fill("quick")
    press(page, "Save as a copy")
    expect(page.get_by_role("heading", name="agent quick")).to_be_visible()
    assert "for speed" in json.loads((agents / "quick.json").read_text())["description"]
    assert {file: file.read_text() for file in before} == before


def test_an_invalid_template_is_marked_explained_and_mended(page, cortexfs):
    file = cortexfs.define(
        "templates", "mine", {"agents": ["codr"], "entryAgent": "codr", "maxTotalSteps": 2}
    )
    page.get_by_role("link", name="Templates").click()
    expect(page.get_by_role("link", name="mine")).to_contain_text("errorcustom")
    edit(page, "template", "mine", '"codr"', '"codder"')
    press(page, "Save")
    expect(page.get_by_role("tabpanel", name="Validation")).to_contain_text('did you mean "coder"')
    assert "codr" in file.read_text()
    page.get_by_role("tab", name="JSON").click()
    edit(page, "template", "mine", '"codder"', '"coder"')
    press(page, "Save")
    expect(page.get_by_text("Saved.")).to_be_visible()
    expect(page.get_by_role("link", name="mine")).not_to_contain_text("error")
    assert json.loads(file.read_text())["agents"] == ["coder"]


def test_a_stale_save_loses_neither_text(page, home):
    file = home.definitions / "templates" / "coder-review.json"
    source = edit(page, "template", "coder-review", '"maxTotalSteps": 8', '"maxTotalSteps": 9')
    file.write_text(file.read_text().replace('"maxTotalSteps": 8', '"maxTotalSteps": 7'))
    press(page, "Save")
    expect(page.get_by_role("alert")).to_contain_text("changed after you opened it")
    expect(page.locator("[role=status] pre")).to_contain_text('"maxTotalSteps": 7')
    assert '"maxTotalSteps": 9' in source.input_value()
    assert '"maxTotalSteps": 7' in file.read_text()
    press(page, "Replace it with mine")
    wait_until(lambda: '"maxTotalSteps": 9' in file.read_text())


def test_what_is_in_use_needs_confirming_and_cannot_be_deleted(page, server, model_server, workspace, home):
    model_server.respond(HANG)
    thread = start(server, workspace)["threadId"]
    edit(page, "agent", "reviewer", "for correctness", "for speed")
    page.get_by_role("tab", name="References").click()
    expect(page.get_by_role("tabpanel", name="References")).to_contain_text(thread)
    press(page, "Save")
    expect(page.get_by_role("dialog")).to_contain_text(thread)
    press(page, "Save anyway")
    expect(page.get_by_text("Saved.")).to_be_visible()
    press(page, "Delete")
    press(page, "Delete it")
    expect(page.get_by_role("alert")).to_contain_text("coder-review")
    assert "for speed" in (home.definitions / "agents" / "reviewer.json").read_text()


def test_a_long_thread_draws_only_its_end_and_fits_a_phone(page, cortexfs, server, model_server, workspace):
    again = {"from": "explorer", "to": "explorer", "condition": {"type": "always"}}
    template = {
        "agents": ["explorer"],
        "entryAgent": "explorer",
        "maxTotalSteps": 150,
        "transitions": [again],
    }
    cortexfs.define("templates", "relay", template)
    model_server.respond("word " * 100)
    started = finish(server, start(server, workspace, "relay"))
    page.set_viewport_size({"width": 375, "height": 700})
    for view in (
        "threads",
        f"sessions/{started['sessionId']}",
        "templates/template/relay",
        f"threads/{started['threadId']}",
    ):
        page.goto(f"/#/{view}")
        page.reload()
        expect(page.locator("h1")).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") <= 375, view
    expect(page.locator("details")).to_have_count(100)
    press(page, "Show earlier ones")
    expect(page.locator("details")).to_have_count(150)


@pytest.fixture(params=["deleted", "done"])
def stranded(request, page, cortexfs, server, model_server, workspace):
    """The page of a task whose worktree holds the file `draft`, reached from the list after a hand edit."""
    repository(workspace)
    abort = Call("thread_abort", {"kind": "blocked-external", "diagnosis": "Stuck."})
    model_server.script(Call("Write", {"file_path": "draft", "content": "half\n"}), abort)
    fields = {"project": "app", "text": "Build it", "doneWhen": "it works", "template": "main"}
    id = server.post("/v1/tasks", fields | {"workspace": str(workspace)})["id"]
    wait_until(lambda: server.get(f"/v1/tasks/{id}")["state"] == "blocked")
    file = cortexfs.home.projects / "app" / "TASKS.yaml"
    row = f"{{id: '{id}', text: Build it, status: done}}" * (request.param == "done")
    file.write_text(f"{file.read_text().splitlines()[0]}\ntasks: [{row}]\n")
    page.get_by_role("link", name="Tasks").click()
    page.get_by_role("link", name="not merged").click()
    expect(page.locator(".heading button")).to_have_text(["Merge", "Discard"])


def test_stranded_work_is_read_and_merged(page, stranded, workspace):
    page.get_by_text("Its changes").click()
    expect(page.locator("pre .added").last).to_have_text("+half")
    press(page, "Merge")
    press(page, "Merge it")
    expect(page.get_by_role("link", name="Changes to land")).to_be_visible()
    assert git(workspace, "show", "cortex/app:draft").strip() == "half"


def test_stranded_work_is_discarded_and_its_commit_named(page, stranded, server, workspace):
    press(page, "Discard")
    press(page, "Discard it")
    commit = page.get_by_text("Discarded.").inner_text().split()[-1].rstrip(".")
    assert git(workspace, "show", f"{commit}:draft").strip() == "half"
    assert server.get("/v1/tasks") == []
    expect(page.get_by_role("alert")).to_have_count(0)


def test_a_project_is_read_and_landed(page, server, model_server, workspace):
    repository(workspace)
    model_server.script(Call("Write", {"file_path": "made", "content": "new\n"}), "Done.")
    fields = {"project": "app", "text": "Build it", "doneWhen": "it works", "template": "main"}
    id = server.post("/v1/tasks", fields | {"workspace": str(workspace)})["id"]
    wait_until(lambda: server.get(f"/v1/tasks/{id}")["state"] == "done")
    page.get_by_role("link", name="Tasks").click()
    page.get_by_role("link", name="Changes to land").click()
    expect(page.locator("pre .added").last).to_have_text("+new")
    (workspace / "made").write_text("mine\n")
    press(page, "Land")
    press(page, "Land it")
    expect(page.get_by_role("alert")).to_contain_text("made")
    assert (workspace / "made").read_text() == "mine\n"
    (workspace / "made").unlink()
    press(page, "Land")
    press(page, "Land it")
    expect(page.get_by_text("Landed cortex/app.")).to_be_visible()
    expect(page.get_by_role("button", name="Land", exact=True)).to_have_count(0)
    assert (workspace / "made").read_text() == "new\n"


def test_an_unknown_cost_is_not_zero_and_the_homes_total_keeps_up(page, server, model_server, workspace):
    model_server.script(Reply("Unmetered.", usage=None), Call("Glob", {"pattern": "*"}))
    model_server.respond(Reply("Unmetered.", usage=None))
    page.get_by_role("link", name="Sessions").click()
    expect(page.get_by_text("No sessions yet.")).to_be_visible()
    finish(server, start(server, workspace, "main"))
    expect(page.locator("tbody tr")).to_contain_text("unknown")
    expect(page.locator(".facts")).to_contain_text("Billedunknown")
    page.goto(f"/#/sessions/{finish(server, start(server, workspace, 'main'))['sessionId']}")
    expect(page.locator(".tree a").last).to_contain_text("at least $0.000")


def test_the_sessions_neither_wait_for_the_homes_total_nor_keep_asking_for_it(page):
    totals = []
    page.route("**/v1/stats", lambda route: totals.append(route))
    page.get_by_role("link", name="Sessions").click()
    expect(page.get_by_text("No sessions yet.")).to_be_visible()
    with page.expect_response("**/v1/sessions?*"):
        pass
    totals[0].continue_()
    expect(page.locator(".facts")).to_contain_text("Billed")
    for _ in range(2):
        with page.expect_response("**/v1/sessions?*"):
            pass
    assert len(totals) == 1


def test_a_view_that_cannot_be_refreshed_says_so_until_it_can(page, server, home):
    fields = {"project": "app", "text": "Build it", "doneWhen": "it works", "template": "main"}
    server.post("/v1/tasks", fields | {"paused": True})
    page.get_by_role("link", name="Tasks").click()
    expect(page.get_by_role("link", name="Build it")).to_be_visible()
    file = home.projects / "app" / "TASKS.yaml"
    good = file.read_text()
    file.write_text("tasks: [")
    expect(page.get_by_role("alert")).to_contain_text("TASKS.yaml")
    file.write_text(good)
    expect(page.get_by_role("alert")).to_have_count(0)


def test_a_form_that_cannot_open_says_why(page):
    page.route("**/v1/overview", lambda route: route.fulfill(status=500, body="It broke."))
    press(page, "New thread")
    expect(page.get_by_role("alert")).to_have_text("It broke.")


def freeze(page):
    """The page stays as it is, as between two refreshes, while it takes itself for hidden."""
    page.evaluate("Object.defineProperty(document, 'hidden', {value: true, configurable: true})")


def test_a_message_to_a_thread_does_not_decide_a_gate_that_opened_meanwhile(
    page, cortexfs, server, model_server, workspace
):
    model_server.script(hold := Hold("Made."), "Noted.")
    page.goto(f"/#/threads/{start(server, workspace, gated(cortexfs))['threadId']}")
    (box := page.get_by_label("Tell the thread something")).fill("yes")
    freeze(page)
    hold.released.set()
    waiting = wait_until(lambda: server.get("/v1/questions"))
    box.press("Enter")
    expect(page.get_by_text("Not yet read: yes")).to_be_visible()
    assert server.get("/v1/questions") == waiting
    press(page, "Approve")
    expect(page.locator("summary").last).to_contain_text("Noted.")
    assert "yes" in model_server.requests[-1].prompt


def test_a_refused_answer_stays_in_view_when_its_question_goes(
    page, cortexfs, server, model_server, workspace
):
    model_server.respond("Made.")
    start(server, workspace, gated(cortexfs))
    page.get_by_role("link", name="Questions").click()
    page.get_by_label("A note").fill("mind the docs")
    freeze(page)
    server.post(f"/v1/questions/{server.get('/v1/questions')[0]['id']}/answer", {"text": "approve"})
    press(page, "Send back")
    expect(page.get_by_role("alert")).to_be_visible()
    page.evaluate("delete document.hidden")
    expect(page.get_by_text("Nothing is waiting for you.")).to_be_visible()
    expect(page.get_by_role("alert")).to_contain_text("nothing was decided")
    expect(page.get_by_role("alert")).to_contain_text("mind the docs")


def test_an_imported_run_is_not_shown_as_free(page, cortexfs, server, model_server, workspace, tmp_path):
    model_server.respond("Done.")
    session = finish(server, start(server, workspace, "main"))["sessionId"]
    cortexfs("export", session, "--format", "rollout", "--output", tmp_path / "run.zip")
    imported = cortexfs.json("import", tmp_path / "run.zip")["sessionId"]
    page.goto(f"/#/sessions/{imported}")
    historical = re.compile(r"\$0\.\d{4} historical")
    expect(page.locator(".tree a").last).to_contain_text(historical)
    (thread,) = (row["id"] for row in server.get("/v1/threads") if row["sessionId"] == imported)
    for view in ("sessions", "threads", f"threads/{thread}"):
        page.goto(f"/#/{view}")
        page.reload()
        expect(page.get_by_text(historical)).to_have_count(1)


def test_binary_content_is_folded_and_a_file_with_a_secret_is_named(page, cortexfs, server, workspace):
    key = "sk-live-0123456789abcdefXYZ"
    cortexfs.write("config/profiles.local.json", {"profiles": {"other": {"model": "m", "apiKey": key}}})
    repository(workspace)
    server.post("/v1/tasks", {"project": "app", "text": "x", "paused": True, "workspace": str(workspace)})
    git(workspace, "checkout", "-b", "cortex/app")
    (workspace / "image.bin").write_bytes(b"\0" + random.Random(0).randbytes(5000))
    (workspace / "keys.bin").write_bytes(b"\0" + key.encode())
    (workspace / "notes.txt").write_text("after\n")
    git(workspace, "add", ".")
    git(workspace, "commit", "-m", "Work")
    git(workspace, "checkout", "main")
    page.goto("/#/tasks/app")
    expect(page.locator("main pre")).to_contain_text("GIT binary patch (not shown)\ndiff --git a/notes.txt")
    expect(page.get_by_text("keys.bin changed, and is not shown")).to_be_visible()
