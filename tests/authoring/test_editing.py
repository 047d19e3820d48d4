"""The `template` commands and their guards."""

import json
import os
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pexpect
import pytest

from cortexfs.authoring import edits
from cortexfs.authoring.names import Ref, find
from cortexfs.authoring.validation import Change, validate_all
from cortexfs.config.first_use import prepare_home
from cortexfs.config.library import Config
from cortexfs.config.problems import InvalidError
from cortexfs.errors import CortexError
from tests.support.cli import wait_until


@pytest.fixture(autouse=True)
def ready(home):
    prepare_home(home)


def git(home, *args):
    return subprocess.check_output(["git", *args], cwd=home.root, text=True)


def change(home, kind, name, content):
    text = None if content is None else json.dumps(content)
    return Change(kind, name, text, edits.current_hash(Config(home).current, Ref(kind, name)))


def editor(tmp_path, script):
    file = tmp_path / "editor"
    file.write_text(f"#!/bin/sh\n{script}\n")
    file.chmod(0o755)
    return {"EDITOR": str(file)}


def solo(agent):
    return {"agents": [agent], "entryAgent": agent, "maxTotalSteps": 1}


def test_list_marks_origin_and_errors(cortexfs):
    cortexfs.define("agents", "explorer", {"description": "\x1b[2Jmine", "tools": "Read,Grpe"})
    cortexfs.define("templates", "mine", solo("nobody"))
    rows = {row["name"]: row for row in cortexfs.json("template", "list")}
    assert [(rows[name]["origin"], rows[name]["valid"]) for name in ("main", "explorer", "mine")] == [
        ("stock", True),
        ("modified", True),
        ("custom", False),
    ]
    assert 'did you mean "Grep"?' in rows["explorer"]["warnings"][0]["message"]
    assert "\x1b" not in cortexfs("template", "list").stdout
    [error] = cortexfs.json("template", "validate", code=1)["errors"]
    assert (error["file"], error["line"], error["field"]) == (rows["mine"]["path"], 3, "agents[0]")
    assert cortexfs("template", "validate", "doc-review").stdout == "Valid.\n"


def test_show_says_how_each_edge_is_read(cortexfs):
    assert (
        "doc-reviewer->doc-writer:retry is read as stop" in cortexfs("template", "show", "doc-review").stdout
    )
    assert 'did you mean "doc-review"?' in cortexfs("template", "show", "doc-reviw", code=2).stderr


def test_edit_diff_and_reset(cortexfs, home, tmp_path):
    prompt = "prompt/directives/coder.md"
    cortexfs("template", "edit", prompt, env=editor(tmp_path, 'echo "Use tabs." >> "$1"'))
    assert git(home, "log", "-1", "--format=%s") == f"Edit {prompt}\n"
    assert "\n+Use tabs." in cortexfs("template", "diff", "coder-review").stdout
    cortexfs.write("prompts/directives/coder.md", "Typed by hand, with no server running.")
    cortexfs("template", "reset", prompt)
    assert cortexfs.json("template", "diff") == []
    assert "Typed by hand" in git(home, "log", "-p")
    assert list((home.root / "tmp" / "drafts").iterdir()) == []


def test_a_refused_save_keeps_the_file_and_the_users_text(cortexfs, home, tmp_path):
    file = home.definitions / "agents" / "coder.json"
    before = file.read_text()
    rename_stage = editor(tmp_path, 'sed s/retry/again/ "$1" > "$1.new" && mv "$1.new" "$1"')
    stderr = cortexfs("template", "edit", "coder", env=rename_stage, code=2).stderr
    assert "templates/coder-review.json:" in stderr
    assert 'has no stage "retry"' in stderr
    assert file.read_text() == before
    [draft] = home.root.glob("tmp/drafts/*/coder.json")
    assert str(draft) in stderr
    assert '"again"' in draft.read_text()


def test_a_save_from_a_stale_view_is_refused(cortexfs, home, tmp_path):
    file = home.definitions / "agents" / "main.json"
    meanwhile = f"""echo '{{"name": "main"}}' > '{file}'; echo '{{"name": "main", "hidden": true}}' > "$1" """
    assert (
        "changed after you opened it"
        in cortexfs("template", "edit", "main", env=editor(tmp_path, meanwhile), code=2).stderr
    )
    assert "hidden" not in file.read_text()


def test_of_two_saves_from_one_view_only_one_wins(home):
    def attempt(each):
        try:
            return edits.apply(home, [each])
        except edits.StaleError:
            return None

    both = [change(home, "agent", "main", {"name": "main", "description": text}) for text in "ab"]
    with ThreadPoolExecutor() as pool:
        assert sorted(map(bool, pool.map(attempt, both))) == [False, True]


def test_copy_then_delete_renames(cortexfs, home):
    cortexfs("template", "copy", "reviewer", "critic")
    assert Config(home).current.agent("critic").directive == Config(home).current.agent("reviewer").directive
    assert "already exists" in cortexfs("template", "copy", "reviewer", "critic", code=2).stderr
    assert "used by template/coder-review" in cortexfs("template", "delete", "reviewer", code=2).stderr
    assert cortexfs("template", "delete", "critic").stdout == "Deleted agent/critic.\n"
    assert git(home, "status", "--porcelain") == ""


def test_a_batch_is_judged_as_a_whole(home):
    template, agent = (
        change(home, "template", "t", solo("new")),
        change(home, "agent", "new", {"name": "new"}),
    )
    with pytest.raises(InvalidError, match='no agent "new"'):
        edits.apply(home, [template])
    with pytest.raises(InvalidError):
        edits.apply(home, [agent, change(home, "template", "t", solo("typo"))])
    assert not Config(home).current.has("agent", "new")
    edits.apply(home, [template, agent])
    edits.apply(home, [change(home, "agent", "new", None), change(home, "template", "t", None)])
    assert not Config(home).current.has("agent", "new")


def test_an_old_error_elsewhere_does_not_block_a_save(cortexfs, home):
    cortexfs.define("templates", "t", solo("main") | {"entryStage": "none"})
    assert edits.apply(home, [change(home, "agent", "main", {"name": "main", "colour": 1})]).verdict.warnings


@pytest.mark.parametrize("kind", ["agent", "prompt"])
@pytest.mark.parametrize("name", ["../../settings", "/notes", "a/../../b", ".hidden", ""])
def test_a_name_cannot_leave_its_folder(home, kind, name):
    with pytest.raises(CortexError, match="cannot name a file"):
        edits.apply(home, [Change(kind, name, "{}")])


def test_a_linked_file_stays_a_link(home, tmp_path):
    file, real = home.definitions / "agents" / "main.json", tmp_path / "main.json"
    file.rename(real)
    file.symlink_to(real)
    edits.apply(home, [change(home, "agent", "main", {"name": "main", "description": "new"})])
    assert file.is_symlink()
    assert "new" in real.read_text()


def test_open_tasks_are_references(cortexfs):
    cortexfs.write("context/projects/app/TASKS.yaml", "- {id: a1, text: Write it, template: doc-review}\n")
    found = cortexfs.json("template", "refs", "doc-writer")
    assert found["dependents"] == [{"kind": "template", "name": "doc-review"}]
    assert [task["id"] for task in found["tasks"]] == ["a1"]
    assert "Pass --yes" in cortexfs("template", "delete", "doc-review", code=2).stderr


def test_what_a_backend_cannot_honour_is_reported(cortexfs, home):
    cortexfs.use_profile({"backend": "codex"}, other={"backend": "acp", "command": ["some-agent"]})
    cortexfs.define("agents", "styled", {"outputStyle": "terse"})
    limited = {"ref": "main", "profile": "other", "tools": "Read"}
    cortexfs.define("templates", "t", solo("main") | {"agents": [limited]})
    verdict = validate_all(Config(home).current)
    assert [problem.field for problem in verdict.warnings] == ["outputStyle"]
    assert [problem.field for problem in verdict.errors] == ["agents[0].tools"]


def test_a_live_thread_needs_confirmation_and_takes_the_edit(cortexfs, model_server):

    release = threading.Event()
    model_server.script(lambda request: release.wait(120) and "Written.", "[APPROVED]")
    cortexfs.use_profile(model_server.profile())
    server = cortexfs.serve()
    run = cortexfs.start("thread", "run", "doc-review", "Describe it")
    try:
        model_server.wait_for(1)
        url = "/v1/definitions/agent/doc-reviewer"
        shown = server.get(url)
        [thread] = shown["references"]["threads"]
        save = {
            "text": json.dumps({"name": "doc-reviewer", "directive": "Count the commas."}),
            "hash": shown["hash"],
        }
        status, body = server.request("PUT", url, save)
        assert (status, body["error"]["reason"]) == (409, "needs_confirmation")
        assert thread["id"] in body["error"]["message"]
        assert server.request("PUT", url, save | {"confirm": True})[0] == 200
        assert server.request("PUT", url, save | {"confirm": True})[1]["error"]["reason"] == "stale"
        wait_until(lambda: "Reloaded" in (cortexfs.workspace.parent / "server-0.log").read_text())
    finally:
        release.set()
    assert run.wait() == 0
    assert "Count the commas." in model_server.requests[1].text


def test_in_a_terminal_a_refused_text_can_be_edited_again(cortexfs, home, tmp_path):
    break_then_mend = """grep -q oops "$1" && echo '{"name": "new"}' > "$1" || echo oops > "$1" """
    env = os.environ | editor(tmp_path, break_then_mend)
    with pexpect.spawn(cortexfs.command, ["template", "edit", "agent/new"], env=env, timeout=120) as terminal:
        terminal.expect("new.json:1: invalid JSON")
        terminal.expect("Edit again")
        terminal.sendline("y")
        terminal.expect("Saved agent/new.")
        terminal.expect(pexpect.EOF)
    assert Config(home).current.agent("new")


def test_a_prompts_copy_is_put_where_agents_look_for_it(cortexfs, home):
    cortexfs("template", "copy", "prompt/directives/coder.md", "mine.md")
    assert (home.prompts / "directives" / "mine.md").exists()


def test_a_definition_can_be_named_by_its_file(home):
    library = Config(home).current
    spellings = ["coder.json", "agents/coder.json", str(home.definitions / "agents" / "coder.json")]
    assert {find(library, text) for text in spellings} == {Ref("agent", "coder")}
    assert find(library, "prompts/directives/coder.md") == Ref("prompt", "directives/coder.md")


def test_a_file_that_looks_like_a_definition_but_is_never_read_is_named(home):
    for path in ("mine.json", "agents/mine.json.txt", "agents/mine.yaml", "agents/coder.json~"):
        (home.definitions / path).write_text("{}")
    assert len([w for w in validate_all(Config(home).current).warnings if "ignored" in w.message]) == 3


@pytest.mark.parametrize("name", ["settings", "config/profiles.local.json"])
def test_settings_are_not_offered_as_a_new_agent(home, name):
    with pytest.raises(CortexError, match="is no definition"):
        find(Config(home).current, name)
