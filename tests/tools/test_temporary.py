"""File tools and sandboxed commands mean the same by `/tmp`."""

import os
import sys
import tempfile
from pathlib import Path

import pytest

from cortexfs.config.definitions import Agent
from cortexfs.tools.base import Access, Answer, Tool

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Seatbelt has no private /tmp")


@pytest.fixture
def name():
    """A name in the machine's `/tmp` that nothing has."""
    path = Path(f"/tmp/cortexfs-test-{os.urandom(6).hex()}")
    yield str(path)
    path.unlink(missing_ok=True)


async def test_file_tools_and_commands_share_it_unasked(bench, name):
    assert "removed when your work ends" in await bench.ok("Write", file_path=f"{name}/a", content="one\n")
    assert await bench.ok("Bash", command=f"cp {name}/a {name}/b; cat {name}/b") == "one"
    await bench.ok("Edit", file_path=f"{name}/b", old_string="one", new_string="two")
    assert await bench.ok("Read", file_path=f"{name}/b") == "1\ttwo"
    assert (await bench.ok("Grep", pattern="two", path="/tmp")).endswith("/b:1:two")
    assert (bench.questions, os.path.exists(name)) == ([], False)


async def test_a_file_of_the_users_asks_unless_a_command_made_one_of_that_name(bench, name):
    Path(name).write_text("mine")
    bench.answers += [Answer(allow=True)] * 2
    assert await bench.ok("Read", file_path=name) == "1\tmine"
    assert "do not see" in await bench.ok("Write", file_path=name, content="asked")
    await bench.ok("Bash", command=f"echo own > {name}")
    assert await bench.ok("Read", file_path=name) == "1\town"
    assert (len(bench.questions), Path(name).read_text()) == (2, "asked")


async def test_a_link_there_opens_nothing(bench, name):
    with tempfile.NamedTemporaryFile() as outside:
        await bench.ok("Bash", command=f"ln -s {outside.name} {name}")
        assert "Permission denied" in await bench.fails("Write", file_path=name, content="x")


async def test_a_rule_that_names_the_path_means_the_machines(bench, name):
    bench.configure(permissions=[{"tool": "Write", "pattern": name, "action": "allow"}])
    await bench.ok("Write", file_path=name, content="kept")
    assert Path(name).read_text() == "kept"


async def test_without_sandboxed_commands_it_is_the_machines(bench, name):
    bench.new_turn(Agent("writer", tools=("Write",)))
    assert "Permission denied" in await bench.fails("Write", file_path=name, content="x")
    bench.new_turn()
    bench.configure(controlProfile="full_access")
    assert await bench.ok("Write", file_path=name, content="kept") == f"Wrote {name}."
    assert Path(name).read_text() == "kept"


async def test_a_programs_own_tool_is_judged_by_the_path_that_it_will_use(bench, name):
    own = Tool("Bash", "", dict, None, lambda _: [Access("write", name)])
    bench.new_turn(extra=[own], standard=False)
    assert "Permission denied" in await bench.fails("Bash")
