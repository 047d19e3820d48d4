import asyncio
import re
import sys

import pytest

from cortexfs.archive.deleting.removal import delete_session
from cortexfs.archive.verify import verify
from cortexfs.errors import ConflictError
from cortexfs.reports.stats import spent_in
from tests.support.model_server import Call
from tests.support.relay import CALL_COST, RECORDED_CALL, calls_paid


def sessions(machine):
    return [row["id"] for row in machine.json("session", "list")]


def test_what_was_deleted_stays_deleted_but_later_work_arrives(laptop, machine, model_server):
    model_server.script(Call("Write", {"file_path": "private.txt", "content": "confidential"}), "done")
    session = laptop.events("send", "confidential")[-1]["sessionId"]
    old = machine("old", copy_of=laptop)
    laptop("send", "more", "--session", session)
    server = machine("server", copy_of=laptop)
    assert not laptop.json("data", "prune", "--older-than", "1d")["sessions"]
    assert not laptop.json("data", "prune", "--max-size", "1k")["done"]
    assert laptop.json("data", "prune", "--max-size", "1k", "--yes")["sessions"][0]["id"] == session
    for source in (old, server):
        assert laptop.merge(source) == {f"data/sessions/{session}": "skipped"}
    assert not [name for name, content in laptop.files().items() if b"confidential" in content]
    assert not list(laptop.home.snapshots.glob("objects/??/*"))
    assert (sessions(laptop), calls_paid(laptop.json("stats")), verify(laptop.home)) == ([], 3, [])
    assert spent_in(laptop.home, [session]).capped == 3 * CALL_COST

    server("send", "still going", "--session", session)
    laptop.merge(server)
    assert (sessions(laptop), calls_paid(laptop.json("stats"))) == ([session], 4)
    old.merge(laptop)
    assert calls_paid(old.json("stats")) == 4


def test_a_deletion_holds_by_way_of_a_third_home_and_after_a_move(laptop, machine):
    session = laptop.events("send", "hello")[-1]["sessionId"]
    server, third, successor = machine("server", copy_of=laptop), machine("third"), machine("successor")
    laptop("session", "delete", session)
    assert f"The source has deleted {session}" in server("data", "merge", laptop.home.root).stdout
    third.merge(server)
    laptop.merge(third)
    successor("init")
    laptop("data", "move", successor.home.root, "--remove-original")
    successor.merge(server)
    assert [sessions(each) for each in (server, third, successor)] == [[session], [session], []]
    assert [calls_paid(each.json("stats")) for each in (server, third, successor)] == [1, 1, 1]


def test_recorded_commands_merge_and_are_pruned_and_count_once(laptop, machine):
    id = re.search(r"op_\w+", laptop("record", "--", sys.executable, "-c", RECORDED_CALL).stderr)[0]
    server = machine("server")
    laptop("record", "--", "true")
    assert not laptop.json("data", "prune", "--older-than", "1d")["sessions"]
    assert server.merge(laptop)[f"data/operations/{id}"] == "added"
    assert laptop.json("data", "prune", "--older-than", "0s", "--yes")["sessions"][0]["id"] == id
    assert laptop.merge(server)[f"data/operations/{id}"] == "skipped"
    server.merge(laptop)
    assert [each.json("stats")["accounting"]["calls"] for each in (laptop, server)] == [1, 1]


def test_the_loop_goes_on_during_a_deletion_and_work_that_starts_meanwhile_is_spared(laptop):
    session = laptop.events("send", "hello")[-1]["sessionId"]
    before, busy = laptop.json("session", "show", session), set()

    async def open_it_once_its_tombstone_is_begun():
        deleting = asyncio.create_task(delete_session(laptop.home, session, busy))
        while not (deleting.done() or list(laptop.home.data.glob("deleted/*"))):
            await asyncio.sleep(0)
        busy.add(session)
        await deleting

    with pytest.raises(ConflictError, match="running or waiting"):
        asyncio.run(open_it_once_its_tombstone_is_begun())
    assert (laptop.json("session", "show", session), verify(laptop.home)) == (before, [])
    assert calls_paid(laptop.json("stats")) == 1


def test_snapshots_that_a_busy_owner_left_go_with_the_next_deletion(laptop, model_server):
    model_server.script(Call("Write", {"file_path": "a.txt", "content": "a"}), "done")
    wrote, talked = (laptop.events("send", "hello")[-1]["sessionId"] for _ in range(2))
    asyncio.run(delete_session(laptop.home, wrote, busy={talked}))
    assert list(laptop.home.snapshots.glob("objects/??/*"))
    laptop("session", "delete", talked)
    assert not list(laptop.home.snapshots.glob("objects/??/*"))


def test_notes_on_deleted_sessions_do_not_flood_a_merge_report(laptop, machine, monkeypatch):
    monkeypatch.setattr("cortexfs.cli.data.ROUTINE_ROWS", 1)
    for _ in range(2):
        laptop("send", "hello")
    server = machine("server", copy_of=laptop)
    laptop("data", "prune", "--older-than", "0s", "--yes")
    report = laptop("data", "merge", server.home.root).stdout
    assert (report.count("It was deleted here."), "and 1 more" in report) == (1, True)


def test_stats_names_a_run_as_its_own_branch_knows_it(laptop, machine):
    session = laptop.events("send", "hello")[-1]["sessionId"]
    server = machine("server", copy_of=laptop)
    for each in (laptop, server):
        each("send", "more", "--session", session)
    laptop.merge(server)
    (branch,) = {row["id"] for row in laptop.json("session", "list")} - {session}
    runs = laptop.json("stats", "--run", branch)["runs"]
    assert [laptop.json("stats", "--run", run)["sessionId"] for run in runs] == [branch, branch]
