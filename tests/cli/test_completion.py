"""Tab in real shells, set up with the lines that the manual gives."""

import os
import re
import shutil
from pathlib import Path

import pexpect
import pytest

PAGE = Path(__file__).parents[2] / "docs" / "cli.md"
SHELLS = {"bash": ["--norc"], "zsh": ["-f"], "fish": ["--no-config"]}
IN_CI = bool(os.environ.get("CI"))


def offered(cortexfs, line):
    words = {"COMP_WORDS": f"cortexfs {line}", "COMP_CWORD": str(len(line.split(" ")))}
    printed = cortexfs(env={"_CORTEXFS_COMPLETE": "bash_complete", **words}).stdout
    return [each.removeprefix("plain,") for each in printed.split()]


@pytest.mark.parametrize("shell", SHELLS)
def test_tab_completes_a_command_a_template_and_an_id(shell, cortexfs, model):
    if not IN_CI and not shutil.which(shell):
        pytest.skip(f"{shell} is not installed")
    model.script("Done.")
    thread = cortexfs.events("thread", "run", "main", "two\nlines, `and` $(more): \\")[-1]["threadId"]
    set_up = re.search(rf"^\| {shell} \| `(.*)` \|$", PAGE.read_text(), re.MULTILINE)[1].replace("\\|", "|")
    environment = os.environ | {"TERM": "dumb"}
    with pexpect.spawn(shell, SHELLS[shell], cwd=cortexfs.workspace, env=environment, timeout=60) as terminal:
        terminal.delaybeforesend = None
        terminal.sendline(set_up)
        terminal.sendline("cortexfs templ\tgraph coder-r\t")
        terminal.expect_exact("coder:retry")
        terminal.sendline("cortexfs thread status thr_\t--format json")
        terminal.expect_exact(f'"id": "{thread}"')


def test_each_kind_of_id_and_name_is_offered(cortexfs, model, gated):
    model.script("Done.")
    result = cortexfs.events("thread", "run", "gated", "hi", code=4)[-1]
    cortexfs.write("context/projects/app/TASKS.yaml", "- {id: one, text: Do}\n- {id: o; ls, text: Do}\n")
    assert offered(cortexfs, "session show ") == [result["sessionId"]]
    assert offered(cortexfs, "stats --run r") == [result["runId"]]
    assert offered(cortexfs, "answer ") == [f"{result['threadId']}@1"]
    assert offered(cortexfs, "task show o") == ["one"]
    assert offered(cortexfs, "task list --project ") == ["app"]
    assert offered(cortexfs, "demo --profile ") == ["test"]
    cortexfs.write("context/projects/app/TASKS.yaml", "- {torn")
    assert offered(cortexfs, "task show ") == []


def test_completing_creates_no_home(cortexfs, home):
    assert offered(cortexfs, "thread status ") == []
    assert not home.root.exists()
