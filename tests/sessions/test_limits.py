"""Rate limits, fallbacks and the run's clock."""

from cortexfs.record.accounting import Ledger
from cortexfs.runtime.runtime import Runtime
from cortexfs.sessions.events import LimitWaitStarted, ProfileFellBack, RunOptions
from cortexfs.sessions.state import Sessions, Waits
from tests.support.model_server import ModelServer, Reply
from tests.support.runtime import configure, opened, until


def limited(seconds):
    return Reply("slow down", status=429, headers={"Retry-After": str(seconds)})


async def test_a_rate_limit_is_a_visible_wait_that_the_timeout_does_not_count(home, model_server):
    model_server.script("warm", limited(4), "through")
    async with opened(home, model_server) as runtime:
        await (await runtime.send("load the client")).wait()
        run = await runtime.send("go", options=RunOptions(timeout=3))
        outcome = await run.wait()
    [(wait, _)] = run.tree.scan(LimitWaitStarted)
    assert (outcome.text, "slow down" in wait.cause) == ("through", True)
    assert run.tree.state(Ledger).total.unknown_calls == 0


async def test_a_limit_or_an_outage_tries_the_fallbacks_in_order(home, model_server):
    with ModelServer(Reply("bad key", status=401)) as second, ModelServer("from the third") as third:
        first = model_server.profile(fallback=["second", third.profile()])
        model_server.script(limited(3600))
        async with opened(
            home, model_server, profiles={"test": first, "second": second.profile()}
        ) as runtime:
            run = await runtime.send("go")
            assert (await run.wait()).text == "from the third"
    assert ["slow down" in fell.cause for fell, _ in run.tree.scan(ProfileFellBack)] == [True, False]


async def test_a_pause_holds_every_session_and_survives_a_restart(home, model_server):
    model_server.script(limited(3600))
    async with opened(home, model_server) as runtime:
        run = await runtime.send("go")
        await until(lambda: run.tree.state(Waits).limits)
    assert (await run.wait()).status == "waiting"

    async with Runtime.open(home, resident=True) as runtime:
        await runtime.send("another session")
        await until(lambda: sum(bool(h.tree.state(Waits).limits) for h in runtime.runs.active.values()) == 2)
        assert runtime.concurrency().running == 0
    assert len(model_server.requests) == 1


async def test_a_run_that_takes_too_long_times_out_with_its_cost_unknown(home, model_server):
    model_server.script("warm", Reply("never ends", broken="hang"))
    configure(home, model_server)
    async with Runtime.open(home) as runtime:
        await (await runtime.send("load the client")).wait()
        run = await runtime.send("go", options=RunOptions(timeout=1))
        outcome = await run.wait()
    assert (outcome.exit_code, outcome.stop_reason) == (3, "timeout")
    assert run.tree.state(Sessions).runs[run.run_id].outcome == outcome
    assert run.tree.state(Ledger).total.accounting().usd.total is None
