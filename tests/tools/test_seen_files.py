"""`Write` does not replace what the agent has not seen."""

import pytest

from cortexfs.config.definitions import Agent
from cortexfs.record.log import SessionLog
from cortexfs.record.store import Store
from cortexfs.tools.base import Site


@pytest.fixture
async def file(bench):
    """The agent has read it."""
    file = bench.workspace / "a"
    file.write_text("one\ntwo\n")
    await bench.ok("Read", file_path="a")
    return file


async def refused(bench):
    return "Read it again" in await bench.fails("Write", file_path="a", content="new\n")


async def test_a_change_since_the_read_is_kept_until_it_is_read(bench, file):
    file.write_text("one\nmine\n")
    assert await refused(bench)
    assert await refused(bench)
    assert file.read_text() == "one\nmine\n"
    await bench.ok("Read", file_path=str(file))
    await bench.ok("Write", file_path="a", content="new\n")


async def test_a_change_to_what_the_agent_wrote_is_kept_too(bench):
    await bench.ok("Write", file_path="a", content="one\n")
    (bench.workspace / "a").write_text("mine\n")
    assert await refused(bench)


async def test_the_agents_own_changes_need_no_read(bench, file):
    bench.configure(formatter={"own": {"command": ["sed", "-i", "s/^/ /"], "extensions": ["a"]}})
    await bench.ok("Edit", file_path="a", old_string="one", new_string="1")
    await bench.ok("Write", file_path="a", content="new\n")
    await bench.ok("Write", file_path="a", content="newer\n")
    assert file.read_text() == " newer\n"


async def test_after_a_command_changed_it_one_read_is_enough(bench, file):
    await bench.ok("Bash", command="echo three >> a")
    assert await refused(bench)
    await bench.ok("Read", file_path="a", offset=1, limit=3)
    await bench.ok("Write", file_path="a", content="new\n")
    await bench.ok("Bash", command="rm a")
    await bench.ok("Write", file_path="a", content="newer\n")


async def test_neither_an_edit_nor_a_glance_passes_for_having_seen_the_change(bench, file):
    file.write_text("one\nmine\n")
    await bench.ok("Edit", file_path="a", old_string="one", new_string="1")
    await bench.ok("Read", file_path="a", limit=1)
    assert await refused(bench)
    assert file.read_text() == "1\nmine\n"


async def test_a_file_that_is_too_long_for_one_read_is_no_dead_end(bench, file):
    file.write_text("line\n" * 3000)
    await bench.ok("Read", file_path="a")
    await bench.ok("Write", file_path="a", content="new\n")


async def test_an_agent_that_cannot_read_is_not_told_to(bench):
    bench.new_turn(Agent("writer", tools=("Write",)))
    await bench.ok("Write", file_path="a", content="one\n")
    (bench.workspace / "a").write_text("other\n")
    await bench.ok("Write", file_path="a", content="two\n")


async def test_each_session_has_its_own_view(bench, file):
    first = bench.log
    bench.log = SessionLog(first.tree, "ses_other", "run_test")
    bench.new_turn()
    await bench.ok("Write", file_path="a", content="other\n")
    bench.log = first
    bench.new_turn()
    assert await refused(bench)


async def test_what_was_seen_survives_a_restart_and_a_move(bench, file):
    bench.store.release(bench.log.tree)
    bench.store = Store(bench.home, bench.log.tree.secrets)
    bench.log = SessionLog(bench.store.open("ses_test"), "ses_test", "run_test")
    moved = bench.workspace.rename(bench.workspace.with_name("moved"))
    bench.new_turn(site=Site(bench.home, moved))
    (moved / "a").write_text("mine\n")
    assert await refused(bench)
    (moved / "a").write_text("one\ntwo\n")
    await bench.ok("Write", file_path="a", content="new\n")
