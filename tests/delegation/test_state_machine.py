"""Any mix of launching, finishing, reading, mail, cancelling, new limits and crashes keeps the invariants."""

import asyncio
import json
import shutil
import tempfile
from collections import Counter
from contextlib import AsyncExitStack
from pathlib import Path

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from cortexfs.errors import ConflictError
from cortexfs.home.paths import Home
from cortexfs.record.conversation import MessageAdded
from cortexfs.record.messages import AssistantMessage, Text, ToolCall
from cortexfs.runtime.runtime import Runtime
from cortexfs.sessions.state import Inboxes
from tests.support.model_server import ModelServer
from tests.support.runtime import configure, delegations, notices

choices = st.integers(0, 99)


class Puppets:
    """A backend whose turns last until the test ends them, so that the test picks every interleaving."""

    def __init__(self):
        self.turns = {}

    def check(self, profile, agent):
        pass

    async def run(self, turn):
        done = asyncio.Event()
        self.turns[turn.log.session] = (turn, done)
        try:
            await done.wait()
        finally:
            del self.turns[turn.log.session]
        turn.log.add(AssistantMessage((Text("done"),)))
        return "done"


class Delegating(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder = Path(tempfile.mkdtemp())
        self.home = Home(self.folder / "home")
        with ModelServer() as unused:
            configure(self.home, unused)
        self.runner = asyncio.Runner()
        self.root, self.calls, self.read, self.cancelled = None, 0, {}, set()
        self.act(self.open())

    def act(self, action):
        async def settled():
            result = await action
            for _ in range(40):
                await asyncio.sleep(0)
            return result

        return self.runner.run(settled())

    async def open(self):
        self.stack, self.puppets = AsyncExitStack(), Puppets()
        self.runtime = await self.stack.enter_async_context(Runtime.open(self.home))
        self.runtime.backends.get = lambda profile: self.puppets
        self.tree = (await self.runtime.send("go", session=self.root)).tree
        self.root = self.tree.root

    async def call(self, name, **arguments):
        self.calls += 1
        while self.root not in self.puppets.turns:
            await asyncio.sleep(0)
        toolbox = self.puppets.turns[self.root][0].toolbox
        result = await toolbox.call(ToolCall(f"call_{self.calls}", name, json.dumps(arguments)))
        assert not result.is_error, result.text

    def pick(self, choice):
        records = delegations(self.tree)
        return records[choice % len(records)]

    def has_children(self):
        return bool(delegations(self.tree))

    @rule(count=st.integers(1, 3))
    def launch(self, count):
        for _ in range(count):
            self.act(self.call("task", description="d", prompt="p", subagent_type="worker", background=True))

    @precondition(has_children)
    @rule(choice=choices, then_cancel=st.booleans(), ticks=st.integers(0, 4))
    def finish(self, choice, then_cancel, ticks):
        async def race():
            if turn := self.puppets.turns.get(self.pick(choice).created.session):
                turn[1].set()
            for _ in range(ticks):
                await asyncio.sleep(0)
            if then_cancel:
                await self.cancelling(choice)

        self.act(race())

    @precondition(has_children)
    @rule(choice=choices)
    def cancel(self, choice):
        self.act(self.cancelling(choice))

    async def cancelling(self, choice):
        record = self.pick(choice)
        try:
            await self.runtime.cancel(record.id)
        except ConflictError:
            assert not record.active
        else:
            self.cancelled.add((record.id, self.tree.size))

    @precondition(has_children)
    @rule(choice=choices)
    def read_result(self, choice):
        record = self.pick(choice)
        self.act(self.call("task_output", task_id=record.id))
        if not record.active:
            self.read.setdefault(record.id, self.delivered()[record.id])

    @precondition(has_children)
    @rule(choice=choices)
    def mail(self, choice):
        if (record := self.pick(choice)).active:
            self.act(self.runtime.steer(record.created.session, "also this"))

    @rule()
    def parent_takes_its_mail(self):
        async def take():
            await self.call("task_list")
            self.puppets.turns[self.root][0].take_mail()

        self.act(take())

    @rule(limit=st.integers(1, 4))
    def change_limit(self, limit):
        async def change():
            (self.home.config / "settings.json").write_text(
                json.dumps({"cortex": {"maxConcurrentTasks": limit}})
            )
            self.runtime.refresh()
            self.runtime.launcher.admission.reconsider()

        self.act(change())

    @rule()
    def crash(self):
        """What a killed owner leaves: the files as they are now, without all that shutting down writes."""
        shutil.copytree(self.home.data, self.folder / "left")
        self.act(self.stack.aclose())
        shutil.rmtree(self.home.data)
        (self.folder / "left").rename(self.home.data)
        self.act(self.open())

    def delivered(self):
        return Counter(message.origin.delegation for message in notices(self.tree))

    @invariant()
    def no_notice_is_lost_or_doubled(self):
        pending = Counter(mail.origin.delegation for mail in self.tree.state(Inboxes).pending(self.root))
        told = self.delivered() + pending
        for record in delegations(self.tree):
            assert told[record.id] == self.read.get(record.id, 0 if record.active else 1)

    @invariant()
    def no_slot_is_leaked_or_left_idle(self):
        report, statuses = self.runtime.concurrency(), Counter(each.status for each in delegations(self.tree))
        assert (report.running, report.queued) == (statuses["running"], statuses["queued"])
        assert not report.queued or report.running >= report.effective

    @invariant()
    def no_cancelled_child_is_restarted(self):
        for id, offset in self.cancelled:
            record = next(each for each in delegations(self.tree) if each.id == id)
            session = record.created.session
            assert record.status == "cancelled"
            assert session not in self.puppets.turns
            assert self.tree.state(Inboxes).pending(session) == []
            assert not any(
                added.session == session for added, _ in self.tree.scan(MessageAdded, start=offset)
            )

    def teardown(self):
        self.act(self.stack.aclose())
        self.runner.close()
        shutil.rmtree(self.folder)


TestDelegating = Delegating.TestCase
TestDelegating.settings = settings(max_examples=25, stateful_step_count=30)
