"""No way of leaving a process behind outlives its command, its session or its owner."""

import asyncio
import subprocess
import sys

import pytest

from cortexfs.errors import CortexError
from cortexfs.record.open_calls import INTERRUPTED
from cortexfs.tools.capture import read_frames
from cortexfs.tools.events import ProcessOutput

ESCAPES = (
    "{0} & nohup {0} >/dev/null 2>&1 & setsid {0} & ( ( {0} & ) & ); "
    "(trap '' TERM HUP; exec {0}) & set -m; {0} & disown; "
)


async def until(condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.02)


@pytest.fixture(params=["guarded", "full_access"], ids=["sandboxed", "plain"])
def shell(bench, request):
    bench.configure(controlProfile=request.param)
    return bench


async def test_the_tool_returns_and_leaves_nothing(shell, sleepers):
    assert await shell.ok("Bash", command=ESCAPES.format(sleepers.command) + "sleep 0.2; echo done") == "done"
    await until(lambda: not sleepers.alive())


async def test_cancel_ends_them_all_and_the_call_never_runs_again(shell, sleepers):
    call = shell.tool_call(
        "Bash", command="echo x >> count; " + ESCAPES.format(sleepers.command) + "sleep 100"
    )
    running = asyncio.create_task(shell.toolbox.call(call))
    await until(lambda: len(sleepers.alive()) == 6)
    running.cancel()
    with pytest.raises(asyncio.CancelledError):
        await running
    await until(lambda: not sleepers.alive())
    assert (await shell.toolbox.call(call)).text == INTERRUPTED
    assert (shell.workspace / "count").read_text() == "x\n"


async def test_a_timeout_keeps_the_output_so_far(shell):
    assert (
        await shell.fails("Bash", command="echo begun; sleep 100", timeout=1500)
        == "begun\n[Timed out after 1.5 s.]"
    )


async def test_a_command_that_signals_its_own_group_harms_only_itself(shell):
    assert "Exit code 143" in await shell.fails("Bash", command="kill 0; sleep 5")


async def test_no_orphan_survives_a_killed_owner(workspace, sleepers):
    script = (
        "import asyncio, sys\nfrom pathlib import Path\nfrom cortexfs.tools.processes import Processes\n"
        "asyncio.run(Processes().run(['bash', '-c', sys.argv[1]], owner='o', cwd=Path(), timeout=None))"
    )
    line = ESCAPES.format(sleepers.command) + "sleep 100"
    with subprocess.Popen([sys.executable, "-c", script, line], cwd=workspace) as owner:
        try:
            await until(lambda: len(sleepers.alive()) == 6)
        finally:
            owner.kill()
    await until(lambda: not sleepers.alive())


async def test_background_output_is_recorded_in_order_by_channel(shell):
    steps = "after() { until [ -e $1 ]; do sleep 0.02; done; }; "
    steps += "echo one; after a; echo two >&2; after b; echo three"
    id = (await shell.ok("Bash", command=steps, run_in_background=True)).split()[5].rstrip(".")
    for word, signal in (("one", "a"), ("two", "b")):
        while word not in await shell.ok("BashOutput", bash_id=id, timeout=20):
            pass
        (shell.workspace / signal).touch()
    assert await shell.ok("BashOutput", bash_id=id, timeout=30_000) == "three\n[Exit code 0.]"
    events = shell.events(ProcessOutput)
    frames = list(read_frames(b"".join(shell.content(event.chunks) for event in events)))
    assert frames == [("stdout", b"one\n"), ("stderr", b"two\n"), ("stdout", b"three\n")]
    assert events[-1].exit_code == 0


async def test_background_commands_end_by_request_or_with_their_session(shell, sleepers):
    first = (await shell.ok("Bash", command=sleepers.command, run_in_background=True)).split()[5].rstrip(".")
    await shell.ok("Bash", command=sleepers.command, run_in_background=True)
    await until(lambda: len(sleepers.alive()) == 2)
    await shell.ok("KillShell", shell_id=first)
    await until(lambda: len(sleepers.alive()) == 1)
    await shell.processes.end(shell.log.session)
    await until(lambda: not sleepers.alive())
    assert "no background command" in await shell.fails("BashOutput", bash_id=first)


async def test_long_output_is_cut_for_the_model_and_kept_whole(bench):
    text = await bench.ok("Bash", command="seq 300000")
    assert (text[:4], text[-6:], "bytes left out" in text) == ("1\n2\n", "300000", True)
    frames = read_frames(b"".join(bench.content(event.chunks) for event in bench.events(ProcessOutput)))
    assert b"".join(data for _, data in frames).split() == [b"%d" % n for n in range(1, 300001)]


async def test_endless_output_stops_the_command(bench):
    assert "more than 64 MiB" in await bench.fails("Bash", command="yes")


async def test_credentials_stay_out_of_the_environment(shell, monkeypatch):
    for name in (
        "MY_LLM",
        "OPENAI_API_KEY",
        "GITHUB_TOKEN",
        "PGPASSWORD",
        "SSH_AUTH_SOCK",
        "AWS_SECRET_ACCESS_KEY",
    ):
        monkeypatch.setenv(name, "private")
    monkeypatch.setenv("KEYBOARD", "public")
    text = await shell.ok("Bash", command="env")
    assert "KEYBOARD=public" in text
    assert "=private" not in text


async def test_a_key_split_across_chunks_reaches_no_record(bench):
    (bench.workspace / ".env").write_text(bench.secret)
    assert await bench.ok("Bash", command="head -c 15 .env; sleep 0.1; tail -c +16 .env") == "[masked secret]"
    (event,) = [event for event in bench.events(ProcessOutput) if event.chunks]
    assert event.masked
    assert bench.secret[:15].encode() not in bench.content(event.chunks) + bench.log.tree.journal.read_bytes()


async def test_run_feeds_input_and_reports_each_stream(bench):
    run = bench.processes.run
    done = await run(
        ["sh", "-c", "wc -c; echo no >&2; exit 3"],
        owner="o",
        cwd=bench.workspace,
        timeout=30,
        stdin=b"x" * 10**6,
    )
    assert (done.code, done.stdout.strip(), done.stderr, done.timed_out) == (3, "1000000", "no\n", False)
    assert (await run(["true"], owner="o", cwd=bench.workspace, timeout=30, stdin=b"x" * 10**6)).code == 0
    assert (await run(["sleep", "100"], owner="o", cwd=bench.workspace, timeout=0.1)).timed_out
    with pytest.raises(CortexError, match="no such program"):
        await run(["not-installed"], owner="o", cwd=bench.workspace, timeout=1)


async def test_a_stopped_command_has_time_to_clear_up(shell):
    tidy = "trap 'sleep 0.1; rm lock; exit' TERM; touch lock; sleep 100 & wait"
    started = await shell.ok("Bash", command=f'bash -c "{tidy}"; true', run_in_background=True)
    await until((shell.workspace / "lock").exists)
    await shell.ok("KillShell", shell_id=started.split()[5].rstrip("."))
    assert not (shell.workspace / "lock").exists()


async def test_git_syncs_what_an_agent_commits(shell, git):
    assert await shell.ok("Bash", command="git config core.fsync") == "all"


async def test_what_python_prints_in_the_background_arrives_while_it_runs(bench):
    command = f"{sys.executable} -c 'import time; print(\"ready\"); time.sleep(100)'"
    id = (await bench.ok("Bash", command=command, run_in_background=True)).split()[5].rstrip(".")
    async with asyncio.timeout(10):
        while "ready" not in await bench.ok("BashOutput", bash_id=id, timeout=50):
            pass
