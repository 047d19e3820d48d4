import os
import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cortexfs.config.definitions import Agent, PermissionRule
from cortexfs.record.conversation import ToolStarted
from cortexfs.tools.base import Access, Answer, Site
from cortexfs.tools.safety.rules import rule_for, ruling


def action(command, *rules):
    found = ruling(
        [PermissionRule("Bash", *rule) for rule in rules], "Bash", Access("command", command), None
    )
    return found and found.action


@pytest.mark.parametrize(
    "line", ["pytest", "pytest -k 'a; b' 2>&1", "pytest a && pytest $DIR >/dev/null", 'pytest "a|b"']
)
def test_a_pattern_allows_its_command(line):
    assert action(line, ("allow", "pytest *")) == "allow"


@pytest.mark.parametrize(
    "rest",
    [
        *(f"{separator} other" for separator in (";", "&", "&&", "||", "|", "\n", "|&")),
        *("$(other)", "`other`", '"$(other)"', "<(other)", "> file", ">/dev/nullx", "${x:-$(other)}"),
        *("# '\nother #'", "$'\\'' ; other #'", "\\>&2 other", "<<E\n$(other)\nE", "\\ #' ; other '\nother"),
    ],
)
def test_no_second_command_rides_along(rest):
    assert action(f"pytest a {rest}", ("allow", "pytest *")) is None


@pytest.mark.parametrize(
    "line",
    [
        "rm -r a",
        "ls; rm a",
        "echo $(rm a)",
        "A=1 /bin/rm a",
        "sudo -n env rm a",
        "sh -c 'rm a'",
        "r''m  a",
        "ls | xargs rm",
    ],
)
def test_a_denial_finds_its_command_and_wins(line):
    assert action(line, ("deny", "rm *"), ("allow", "*"), ("allow", line)) == "deny"


def test_the_more_specific_of_ask_and_allow_wins():
    rules = ("allow", "git *"), ("ask", "git push *"), ("ask", "*")
    assert [action(line, *rules) for line in ("git log", "git log; git push", "ls")] == [
        "allow",
        "ask",
        "ask",
    ]


@given(st.text("ab *?[];$'\\", min_size=1).filter(str.strip), st.text("abc", min_size=1))
def test_always_allows_exactly_what_was_asked(line, more):
    pattern = rule_for("Bash", Access("command", line), None).pattern
    assert action(line, ("allow", pattern)) == "allow"
    assert action(line + more, ("allow", pattern)) is None


@given(st.lists(st.text("a ;&|$`()<>'\"\\\n#"), max_size=4))
def test_quoted_arguments_are_not_commands(words):
    assert action(shlex.join(["pytest", *words]), ("allow", "pytest *")) == "allow"


async def test_links_and_dots_do_not_widen_the_workspace(bench, tmp_path):
    (tmp_path / "outside").write_text("private")
    (bench.workspace / "link").symlink_to(tmp_path / "outside")
    (bench.workspace / "up").symlink_to(tmp_path)
    (bench.workspace / "dangling").symlink_to(tmp_path / "new")
    for path in (
        "link",
        "../outside",
        "up/outside",
        "dangling",
        "missing/../../outside",
        f"{bench.workspace}-2/a",
    ):
        assert "Permission denied" in await bench.fails("Read", file_path=path)
        assert "Permission denied" in await bench.fails("Write", file_path=path, content="x")
    assert len(bench.questions) == 12
    assert await bench.ok("Grep", pattern="private") == "Nothing matches."
    assert "Permission denied" in await bench.fails("Glob", pattern="../*")


async def test_a_link_swapped_in_during_the_question_is_not_followed(bench, tmp_path):
    async def swap():
        (bench.workspace / "folder").symlink_to(tmp_path)

    bench.new_turn(site=Site(bench.home, bench.workspace, before_write=swap))
    await bench.fails("Write", file_path="folder/file", content="x")
    assert not (tmp_path / "file").exists()


async def test_no_rule_opens_the_home_or_git(bench, git):
    bench.configure(permissions=[{"tool": "*", "action": "allow"}])
    for path in (
        bench.home.config / "settings.json",
        bench.home.hooks / "h",
        bench.home.sessions / "x",
        ".git/config",
        "sub/.git/hooks/x",
    ):
        assert "cannot write" in await bench.fails("Write", file_path=str(path), content="x")
    assert "token" in await bench.fails("Read", file_path=str(bench.home.run / "owner.json"))
    assert not bench.questions


async def test_always_is_kept_for_the_project(bench, tmp_path):
    (tmp_path / "beside").write_text("text")
    bench.answers.append(Answer(allow=True, always=True))
    for _ in range(2):
        await bench.ok("Read", file_path="../beside")
    assert len(bench.questions) == 1
    assert [event.authorization.by for event in bench.events(ToolStarted)] == ["person", "rule"]
    (tmp_path / "other").mkdir()
    bench.new_turn(site=Site(bench.home, tmp_path / "other"))
    await bench.fails("Read", file_path="../beside")


async def test_autonomous_denies_without_asking_and_names_the_rule(bench):
    bench.configure(controlProfile="autonomous")
    assert '"action": "allow"' in await bench.fails("Write", file_path="../a", content="")
    assert "assumption" in await bench.ok("AskUserQuestion", questions=[{"question": "Which?"}])
    assert not bench.questions


async def test_full_access_yields_only_to_a_denial(bench):
    bench.configure(
        controlProfile="full_access", permissions=[{"tool": "Edit", "pattern": "*.lock", "action": "deny"}]
    )
    await bench.ok("Write", file_path="../a", content="")
    await bench.fails("Write", file_path="deep/a.lock", content="")


async def test_a_rule_holds_as_soon_as_it_is_loaded(bench):
    toolbox = bench.toolbox
    await bench.ok("Write", file_path="a", content="")
    bench.configure(permissions=[{"tool": "Write", "action": "deny"}])
    assert (await toolbox.call(bench.tool_call("Write", file_path="a", content=""))).is_error


async def test_a_read_rule_holds_for_searches(bench):
    (bench.workspace / "keys").mkdir()
    for name in ("keys/a", ".env", "open"):
        (bench.workspace / name).write_text("word")
    rules = (PermissionRule("Read", "deny", "keys/**"), PermissionRule("Read", "ask", ".env"))
    bench.new_turn(Agent("coder", permissions=rules))
    assert await bench.ok("Grep", pattern="word") == "open:1:word"
    await bench.fails("Grep", pattern="word", path="keys")


async def test_a_relative_pattern_grants_nothing_outside(bench):
    bench.configure(
        permissions=[
            {"tool": "Write", "pattern": "*.md", "action": "allow"},
            {"tool": "Write", "pattern": "~/notes/*", "action": "allow"},
        ]
    )
    await bench.fails("Write", file_path="../a.md", content="")
    await bench.ok("Write", file_path=os.path.expanduser("~/notes/a"), content="")
    await bench.fails("Write", file_path="~/notes/../a", content="")


async def test_a_program_runs_commands_unasked_only_in_its_sandbox(bench):
    command = [Access("command", "make")]
    assert (await bench.gate.authorize("Bash", command, sandboxed=True)).allowed
    assert not (await bench.gate.authorize("Bash", command, sandboxed=False)).allowed


async def test_a_rule_holds_in_whatever_case_its_tool_is_typed(bench):
    (bench.workspace / ".env").write_text("private")
    denied = {"bash": "rm *", "READ": ".env"}
    bench.configure(permissions=[{"tool": t, "pattern": p, "action": "deny"} for t, p in denied.items()])
    assert "Permission denied" in await bench.fails("Bash", command="rm .env")
    assert "private" not in (await bench.call("Bash", command="cat .env")).text


@pytest.mark.parametrize("link", [".env", "web/.env"])
async def test_a_rule_against_a_name_holds_where_it_is_a_link(bench, link):
    await bench.ok("Write", file_path="web/local", content="PASSWORD=1")
    (bench.workspace / link).symlink_to(bench.workspace / "web/local")
    bench.configure(permissions=[{"tool": "Read", "pattern": ".env", "action": "deny"}])
    assert "Permission denied" in await bench.fails("Read", file_path=link)
    bench.configure(permissions=[{"tool": "Read", "pattern": link, "action": "deny"}])
    assert "Permission denied" in await bench.fails("Read", file_path="web/local")
    assert "PASSWORD" not in await bench.ok("Grep", pattern="PASS")
    bench.configure(permissions=[{"tool": "Read", "pattern": ".env", "action": "ask"}])
    await bench.fails("Read", file_path=link)
    assert [question.text.count("wants to read") for question in bench.questions] == [1]


async def test_a_denied_name_covers_a_folder_at_any_depth(bench):
    for name in ("lib/secrets/key", "lib/secrets.md"):
        await bench.ok("Write", file_path=name, content="text")
    bench.configure(permissions=[{"tool": "Read", "pattern": "secrets", "action": "deny"}])
    assert "Permission denied" in await bench.fails("Read", file_path="lib/secrets/key")
    assert await bench.ok("Grep", pattern="text") == "lib/secrets.md:1:text"


@pytest.mark.parametrize("pattern", ["docs/*", "docs/**", "./docs"])
async def test_a_denied_path_says_nothing_about_a_deeper_folder_of_that_name(bench, pattern):
    bench.configure(permissions=[{"tool": "Write", "pattern": pattern, "action": "deny"}])
    await bench.ok("Write", file_path="src/docs/a.py", content="")
    assert "Permission denied" in await bench.fails("Write", file_path="docs/a.md", content="")
