import json
import re

import pytest

from cortexfs.backlog.lifecycle import claim
from cortexfs.backlog.projects import Project
from cortexfs.backlog.task import read_tasks
from cortexfs.backlog.taskfile.document import Document
from tests.support.repositories import git

COMMENTED = """\
# top
tasks:
  # first
  - id: 0012  # looks like a number
    text: One
    status: open  # for now
    template: main
    estimate: 3h
  - text: Typed without an id  # second
    depends_on: [0012]
# end
"""


def test_comments_order_and_unknown_keys_survive_every_command(tasks, home):
    tasks.write(COMMENTED)
    for command in [
        "edit 0012 --priority high --why because",
        "pause 0012",
        "resume --task-id 0012",
        "approve 0012",
        "block 0012 --reason stuck",
        "unblock 0012 --note go",
        "spawn 0012 --text Child",
        'decompose 0012 --subtasks [{"text":"Other"}]',
        "complete 0012",
        "uncomplete 0012",
        "add --text Last --depends-on 0012",
        "lint",
    ]:
        tasks(*command.split())
    text = tasks.file.read_text()
    assert re.findall("#.*", text)[1:] == re.findall("#.*", COMMENTED)
    assert "  - id: 0012  # looks like a number\n    text: One\n" in text
    assert "    estimate: 3h\n" in text
    assert re.search(r'- id: "?[0-9a-f]{8}"?\n    text: Typed without an id', text)
    assert "Complete app/0012: One" in git(home.root, "log", "--format=%s").splitlines()
    assert git(home.root, "status", "--porcelain") == ""
    assert re.search(
        r"0012 \[waiting\] One.*\n├─ \w+ \[ready\] Child\n└─ \w+ \[ready\] Other", tasks("tree").stdout
    )


def test_twenty_concurrent_adds_lose_none(tasks, cortexfs):
    adding = [cortexfs.start("task", "add", "--project", "app", "--text", f"T{n}") for n in range(20)]
    assert [process.communicate()[1] for process in adding] == [""] * 20
    assert tasks.states() == {f"T{n}": "ready" for n in range(20)}


def test_readiness_follows_every_key(tasks):
    tasks.write(
        "- {id: a, text: ready}\n- {text: waiting, depends-on: a}\n- {text: paused, paused: yes}\n"
        "- {text: unapproved, approval_needed: true}\n- {text: scheduled, not-before: 2999-01-01}\n"
        "- {text: blocked, blocked-by: x}\n- {text: claimed, claimed-by: me}\n"
        "- {text: pending, status: Pending}\n- {text: done, status: done}\n"
    )
    states = tasks.states()
    assert (len(states), list(states)) == (9, list(states.values()))


def test_lint_names_cycles_dangling_ids_unknown_templates_and_slips(tasks):
    tasks.write(
        "- {id: a, text: A, depends-on: [b]}\n- {id: b, text: B, depends-on: [a, gone], template: nope}\n"
        "- {id: c, text: C, depend-on: [a]}\n"
    )
    output = tasks("lint", code=1).stdout
    assert all(words in output for words in ("cycle", "names gone", "agent nope", "line 3: Unknown key"))


@pytest.mark.parametrize(
    ("command", "complaint"),
    [
        ("add --project ../x --text T", "cannot name a project"),
        ("add --text T --template nope", "nope"),
        ("add --text T --depends-on gone", "gone"),
        ("edit a --depends-on b", "forever"),
        ("complete gone", "no task gone"),
        ('decompose a --subtasks [{"txt":"T"}]', "no `txt`"),
        ("verdict b --verdict accepted", "nothing that awaits"),
    ],
)
def test_a_refused_command_changes_nothing(tasks, command, complaint):
    tasks.write(text := "- {id: a, text: A}\n- {id: b, text: B, depends-on: a}\n")
    assert complaint in tasks(*command.split(), code=2).stderr
    assert tasks.file.read_text() == text


def test_a_half_typed_file_is_reported_and_left_alone(tasks):
    tasks.write(text := '- text: A\n- text: "B\n')
    assert "TASKS.yaml, line 3" in tasks("add", "--text", "C", code=2).stderr
    assert tasks.file.read_text() == text


def test_a_save_during_our_update_loses_neither_change(tasks, home):
    tasks.write("- {id: a, text: A}\n")

    def pause_while_an_editor_saves(board):
        if "b" not in board.tasks:
            tasks.write("- {id: a, text: A}\n- {id: b, text: B}\n")
        board.update("a", paused=True)

    Project(home, "app").change(pause_while_an_editor_saves)
    assert tasks.states() == {"A": "paused", "B": "ready"}


def test_a_stale_save_does_not_reopen_finished_work_but_an_edit_does(tasks):
    tasks.write(stale := "- text: No id\n")
    tasks("complete", *tasks.all())
    finished = tasks.file.read_text()
    tasks.write(stale + "- text: New\n")
    assert tasks.states() == {"No id": "done", "New": "ready"}
    tasks.write(finished.replace("status: done", "status: open"))
    assert tasks.states() == {"No id": "ready"}


def test_a_stale_save_keeps_the_changes_of_both_sides(tasks, home):
    first, second, gone = (tasks.add(text) for text in ("First", "Second", "Gone"))
    stale = tasks.file.read_text()
    child = tasks.json("spawn", first, "--text", "Child")["id"]
    tasks("block", second, "--reason", "Stuck.")
    tasks("edit", second, "--priority", "high", "--done-when", "ours")
    edited = re.sub(rf'  - id: "?{gone}"?\n(    .*\n)+', "  - text: Typed\n", stale)
    for _ in range(2):
        tasks.write(edited.replace("it works", "theirs"))
        tasks("approve", first)
        rows = read_tasks(Document(tasks.file.read_text()))
        assert [task.text for task in rows.values()] == ["First", "Second", "Typed", "Child"]
        kept = rows[second]
        assert (kept.blocked_by, kept.priority, kept.done_when) == ("Stuck.", "high", "theirs")
        assert rows[first].depends_on == (child,)
    assert f"Restore, after a stale save, app/{child}: Child" in git(home.root, "log", "--format=%B")


def test_a_stale_save_does_not_finish_a_task_that_was_reopened(tasks):
    tasks("complete", id := tasks.add("A"))
    stale = tasks.file.read_text()
    tasks("uncomplete", id)
    tasks.write(stale)
    assert tasks.states() == {"A": "ready"}


def test_a_row_comes_back_only_if_the_editor_never_saw_it(tasks):
    tasks.write(stale := "- text: Typed\n")
    tasks("add", "--text", "Added")
    tasks.write(stale)
    tasks("add", "--text", "Later")
    assert tasks.states() == {"Typed": "ready", "Added": "ready", "Later": "ready"}
    current = re.sub(r"- id: .*\n  text: Added\n(  .*\n)*", "", tasks.file.read_text())
    for text in (current, current.partition("\n")[2]):
        tasks.write(text)
        assert tasks.states() == {"Typed": "ready", "Later": "ready"}


def test_a_file_that_is_emptied_for_a_moment_costs_no_claim(tasks, home):
    id = tasks.add("A")
    Project(home, "app").change(lambda board: claim(board, id, "here"))
    tasks.write("")
    assert "empty or missing" in tasks("list", code=2).stderr


def test_archived_tasks_leave_the_file_and_still_count(tasks):
    tasks.write("- {id: a, text: A}\n# about b\n- {id: b, text: B}\n- {id: c, text: C, depends-on: b}\n")
    tasks("complete", "b")
    tasks("archive")
    assert "text: B" not in tasks.file.read_text()
    assert "# about b" in (tasks.folder / "TASKS.archive.yaml").read_text()
    assert tasks.states() == {"A": "ready", "B": "done", "C": "ready"}
    assert [task["id"] for task in tasks.json("list", "--all")] == ["c", "a", "b"]
    assert "archived" in tasks("show", "b").stdout
    tasks("lint")


def test_subtasks_come_from_a_file_and_trees_have_limits(tasks, workspace):
    tasks.settings(backlog={"maxDepth": 2, "maxTreeTasks": 3})
    top = tasks.add("Top")
    subtasks = [{"key": "one", "text": "One", "done-when": "x"}, {"text": "Two", "depends_on": ["one"]}]
    (workspace / "plan.json").write_text("\ufeff" + json.dumps({"subtasks": subtasks}))
    command = ("decompose", "--task-id", top, "--keep-parent", "--auto-lock", "--subtasks-file", "plan.json")
    tasks(*command)
    child = tasks.json(*command)[0]["id"]
    assert tasks.states() == {"Top": "waiting", "One": "ready", "Two": "waiting"}
    assert "maxDepth" in tasks("spawn", child, "--text", "Deep", code=2).stderr
    assert "maxTreeTasks" in tasks("spawn", top, "--text", "Many", code=2).stderr


def test_two_thousand_tasks_are_listed_and_one_is_completed(tasks):
    tasks.write("".join(f"- id: t{n}\n  text: Task {n}\n  depends-on: [t{n + 1}]\n" for n in range(2000)))
    tasks("complete", "t1000")
    listed = {task["id"]: task["state"] for task in tasks.json("list", "--all")}
    assert (len(listed), listed["t999"], listed["t1000"]) == (2000, "ready", "done")


@pytest.mark.parametrize(
    ("line", "meant"),
    [
        ("Paused: true", "paused"),
        ("pause: true", "paused"),
        ("depend-on: [b]", "depends-on"),
        ("approval_neded: true", "approval-needed"),
        ("Template: coder-review", "template"),
    ],
)
def test_a_misspelt_key_that_would_hold_a_task_back_holds_it(tasks, line, meant):
    rows = "- id: a\n  text: a\n  {}\n- {{id: b, text: b, priorty: low}}\n- {{id: c, text: c, parent: a}}\n"
    tasks.write(rows.format(line))
    assert tasks.states() == {"a": "blocked", "b": "ready", "c": "paused" if meant == "paused" else "ready"}
    assert f"did you mean `{meant}`?" in tasks.all()["a"]["reason"]
    tasks.write(rows.format("size: 3"))
    assert set(tasks.states().values()) == {"ready"}


def test_rows_are_read_as_people_type_them(tasks):
    tasks.write(
        "- {id: a, text: a, status: done}\n"
        "- id: b\n  text: b\n  status: done\n  depends-on:\n    -\n"
        "- id: c\n  text: c\n  depends-on: a, b\n  blocked-by: []\n  done-when:\n    - one\n    - two\n"
    )
    tasks("edit", "c", "--priority", "High")
    task = tasks.all()["c"]
    assert (task["state"], task["priority"], task["done-when"]) == ("ready", "high", "- one\n- two")
    assert "    - one\n    - two\n" in tasks.file.read_text()


def test_a_text_that_yaml_cuts_short_does_not_start(tasks):
    tasks.write(
        "- text: Fix issue #12 today\n- text: 'Fix #13'\n- text: Tidy up # 2 hours\n- text: Use #fff\n"
    )
    assert tasks.states() == {
        "Fix issue": "blocked",
        "Fix #13": "ready",
        "Tidy up": "ready",
        "Use": "blocked",
    }
    assert "line 1: YAML reads `#12 today` as a comment" in tasks("lint").stdout


@pytest.mark.parametrize("text", ["Fix: the login", "`login` is broken", "[WIP] login"])
def test_a_text_that_needs_quotes_is_told_so(tasks, text):
    tasks.write(f"- text: {text}\n")
    assert "in quotes" in tasks("lint", code=1).stdout


def test_task_files_that_are_never_read_are_named_and_a_project_has_one_spelling(tasks):
    tasks.add("a")
    for path in ("my app/TASKS.yaml", "web/tasks.yml"):
        tasks.cli.write(f"context/projects/{path}", "- text: b\n")
    assert tasks("lint").stdout.count("is not read") == 2
    assert "project app" in tasks("add", "--project", "App", "--text", "c", code=2).stderr


def test_a_text_that_loses_its_first_mark_or_ends_at_a_comma_does_not_start(tasks):
    tasks.write(
        "- {text: Log in, then out}\n"
        "- text: Negated\n  done-when: ! grep -r TODO src\n"
        "- {text: Empty key, why: , priority: low}\n"
        "- {text: Last key, why: }\n"
        "- text: !!str Typed\n  done-when: '! grep -r TODO src'\n"
    )
    assert list(tasks.states().values()) == ["blocked", "blocked", "ready", "ready", "ready"]
    assert "YAML reads `then out` as a key" in tasks("lint").stdout


def test_a_secret_that_became_known_later_is_masked_wherever_a_task_is_shown(tasks, monkeypatch):
    key = "postgres-Zq81xPw7Lm3Vt9Rb2Nc5Hd4"
    done, cut = tasks.add(f"Rotate {key}"), tasks.add(f"{'x' * 50} {key}", "--why", "Upgrade postgres")
    tasks("complete", done, "--note", f"It was {key}")
    tasks("block", cut, "--reason", f"Refused: {key}")
    monkeypatch.setenv("DB_PASSWORD", key)
    for command in (f"task show {done}", "task list --all", "task tree --all", f"task pause {cut}", "report"):
        for form in ("text", "json"):
            assert "Zq81" not in tasks.command(*command.split(), "--format", form).output, command
    assert tasks.json("show", done)["text"] == "Rotate [masked secret]"
    assert tasks.json("show", cut)["why"] == "Upgrade postgres"
    assert key in tasks.file.read_text()
