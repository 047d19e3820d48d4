"""Talking to work that exists: steer, reply, answer and cancel. Only a server wakes what is idle."""

import asyncio

import msgspec

from cortexfs.delegation.events import OutputContract
from cortexfs.delegation.request import Launch
from cortexfs.delegation.state import Delegations
from cortexfs.errors import ConflictError, CortexError, Exit, NotFoundError
from cortexfs.record.ids import root_of
from cortexfs.record.live import LiveTree
from cortexfs.reports.lookup import family, not_found, plain, qualified
from cortexfs.runtime.delegating import Delegating
from cortexfs.runtime.notices import opening_notices
from cortexfs.runtime.runs import RunHandle
from cortexfs.sessions import inbox, questions
from cortexfs.sessions.events import CANCELLED, Outcome, QuestionAsked, QuestionClosed, RunOptions
from cortexfs.sessions.imported import require_local
from cortexfs.sessions.recovery import WAITING_FOR_LIMIT
from cortexfs.sessions.run import Run
from cortexfs.sessions.state import Inboxes, Sessions, Waits
from cortexfs.threads.state import Thread, Threads
from cortexfs.tools.base import Answer


class Steering(Delegating):
    async def steer(self, session: str, text: str, *, key: str | None = None) -> None:
        """Join the session's next model call, or wake it. The message is durable when this returns."""
        if not text.strip():
            raise CortexError("The message is empty.")
        with self.holding(session) as tree:
            id = plain(session)
            if id not in tree.state(Sessions).sessions:
                raise not_found(session, "ses")
            if record := tree.state(Delegations).latest.get(id):
                require_local(tree, record.run)
            if not self.launcher.driver.mail(tree, id, "steer", text, key) and self.resident:
                self.spawn(self._wake(tree.key, id))
            await tree.sync()

    async def reply(self, thread: str, text: str) -> RunHandle | None:
        """Answer what the thread asks, else leave the text for its next step. Gives the run, if one began."""
        with self.holding(thread) as tree:
            found = tree.state(Threads)[plain(thread)]
            if asked := _questions_of(tree, found.session):
                return await self._answer(tree, asked[0], questions.read_answer(asked[0].question, text))
            wakes = await self.engine.reply(tree, found.id, text)
            await tree.sync()
            return await self._resume_if(wakes, tree, found.id)

    async def answer(self, question: str, answer: Answer) -> RunHandle | None:
        for key in family(self.home, root_of(question) or ""):
            with self.store.holding(key) as tree:
                if asked := tree.state(Waits).questions.get(question):
                    return await self._answer(tree, asked, answer)
        raise NotFoundError(f"There is no open question {question}.")

    async def cancel(self, id: str) -> None:
        """Cancel a run, thread, session or delegation, with everything below it."""
        with self.holding(id) as tree:
            self.adopt(tree)
            if not await self._cancel(tree, plain(id)):
                raise ConflictError(f"{id} is not running or waiting, so there is nothing to cancel.")
            if stale := [q for q in tree.state(Waits).unanswered() if not self._is_awaited(tree, q)]:
                tree.commit(*(QuestionClosed(asked.id) for asked in stale))
            await tree.sync()

    async def take_up(self, key: str) -> None:
        """After a restart, go on with what waited only for time, or has what it waited for."""
        with self.store.holding(key) as tree:
            thread, runs = _last_thread(tree), tree.state(Sessions).runs
            if thread is None or thread.task or not (outcome := runs[thread.run].outcome):
                return
            waits = tree.state(Waits)
            if thread.status == "waiting":
                due = outcome.stop_reason == WAITING_FOR_LIMIT or (waits.answers and not waits.unanswered())
                due = due or await self.engine.deliver(tree, thread.id)
            else:
                notified = _is_chat(thread) and tree.state(Inboxes).runnable(tree.root)
                due = outcome.stop_reason == "interrupted" and notified
            await self._resume_if(bool(due), tree, thread.id)

    async def _answer(self, tree: LiveTree, asked: QuestionAsked, answer: Answer) -> RunHandle | None:
        questions.answer(tree, asked.id, answer)
        await tree.sync()
        thread = tree.state(Sessions).runs[asked.run].started.thread
        return await self._resume_if(not tree.state(Waits).unanswered(), tree, thread) if thread else None

    async def _resume_if(self, due: bool, tree: LiveTree, thread: str) -> RunHandle | None:
        if due and self.resident and not self.runs.on_root(tree):
            return await self.resume(qualified(thread, tree.key))
        return None

    async def _cancel(self, tree: LiveTree, id: str) -> bool:
        delegations = tree.state(Delegations)
        if record := delegations.all.get(id) or delegations.latest.get(id):
            if fence := [] if id == record.id else inbox.discard(tree, id):
                tree.commit(*fence)
            return await self.launcher.cancel(tree, record.id) or bool(fence)
        handles = [each for each in self.runs.in_tree(tree) if id in (tree.root, each.run_id, each.thread_id)]
        for handle in handles:
            handle.stop(CANCELLED)
        await asyncio.gather(*(handle.wait() for handle in handles))
        threads = [each for each in tree.state(Threads) if id in (each.id, each.session, each.run)]
        ended = [await self.engine.cancel(tree, each.id) for each in threads if not each.ending]
        if any(ended) and (top := tree.state(Threads).lineage(threads[0].id)[-1]).status == "waiting":
            await self._resume_if(await self.engine.deliver(tree, top.id), tree, top.id)
        return bool(handles) or any(ended)

    def _is_awaited(self, tree: LiveTree, asked: QuestionAsked) -> bool:
        thread = tree.state(Threads).by_id.get(tree.state(Sessions).runs[asked.run].started.thread or "")
        return asked.run in self.runs.active or bool(thread and not thread.ending)

    async def _wake(self, key: str, session: str) -> None:
        """Mail found the session undriven. Once whatever is finishing has, see that it is handled."""
        with self.store.holding(key) as tree:
            record = tree.state(Delegations).latest.get(session)
            if record and (execution := self.launcher.alive.get(record.id)):
                await asyncio.wait([execution.task])
            while not record and (busy := self.runs.on_root(tree)):
                if (await busy.wait()).status == "cancelled":
                    return
            if tree.state(Inboxes).runnable(session) and not self.launcher.driver.assignment(session):
                await (self._wake_child(tree, session) if record else self._wake_root(tree, session))

    async def _wake_child(self, tree: LiveTree, session: str) -> None:
        record = tree.state(Delegations).latest[session]
        if record.active:
            return
        handle = self.runs.prepare(tree, _unattended(tree, record.run), None)
        terms = msgspec.structs.replace(
            record.terms(tree), output=OutputContract(), notify=False, dag_node=None, worktree=None
        )
        profile = handle.run.profile(record.created.profile)
        launch = Launch(record.agent(tree), profile, "", record.created.description, terms, session)
        await self.start_delegation(handle, record.created.parent, launch)

    async def _wake_root(self, tree: LiveTree, session: str) -> None:
        thread = _last_thread(tree)
        if thread and not (_is_chat(thread) and session == tree.root):
            await self._resume_if(
                thread.status == "waiting" and await self.engine.deliver(tree, thread.id), tree, thread.id
            )
        elif thread and thread.ending:
            handle = self.runs.prepare(tree, _unattended(tree, thread.run), None)
            agent = self.config.current.agent(tree.state(Sessions).sessions[session].agent)
            profile, around = handle.run.profile_for(agent), self.surroundings(tree, session)
            self.launcher.check(agent, profile, capped=handle.run.options.max_cost is not None)

            async def converse(run: Run) -> Outcome:
                reply = await self.launcher.drive_root(run, agent, profile, around, None)
                return Outcome("completed", "completed", Exit.COMPLETED, reply)

            await self.runs.start(handle, converse, "", opening_notices(handle.run, [profile]))


def _questions_of(tree: LiveTree, session: str) -> list[QuestionAsked]:
    sessions = tree.state(Sessions)
    return [asked for asked in tree.state(Waits).unanswered() if sessions.descends(asked.session, session)]


def _last_thread(tree: LiveTree) -> Thread | None:
    return next(
        (thread for thread in reversed(list(tree.state(Threads))) if thread.session == tree.root), None
    )


def _is_chat(thread: Thread) -> bool:
    return thread.created.kind == "default"


def _unattended(tree: LiveTree, run: str) -> RunOptions:
    return msgspec.structs.replace(tree.state(Sessions).runs[run].started.options, attendance="later")
