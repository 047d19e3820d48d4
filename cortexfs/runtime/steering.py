"""Talking to work that exists: steer, reply, answer and cancel."""

import asyncio

from cortexfs.delegation.state import Delegations
from cortexfs.errors import ConflictError, NotFoundError
from cortexfs.record.ids import root_of
from cortexfs.record.live import LiveTree
from cortexfs.reports.lookup import family, plain
from cortexfs.runtime.arguments import recordable
from cortexfs.runtime.runs import RunHandle
from cortexfs.runtime.waking import Waking
from cortexfs.sessions import inbox, questions
from cortexfs.sessions.events import CANCELLED, QuestionAsked, QuestionClosed
from cortexfs.sessions.state import Sessions, Waits
from cortexfs.threads.state import Threads, gate_id, thread_of_gate
from cortexfs.tools.base import Answer


class Steering(Waking):
    async def steer(self, session: str, text: str, *, key: str | None = None) -> None:
        """Join the session's next model call, or wake it. The message is durable when this returns."""
        self.post(session, text, key)

    async def reply(self, thread: str, text: str, *, decides: bool = True) -> RunHandle | None:
        """Answer what the thread asks, else leave the text for its next step. Gives the run, if one began.

        Without `decides` it answers nothing: for text that was written before any question was seen.
        """
        with self.holding(thread) as tree:
            found = tree.state(Threads)[plain(thread)]
            if decides and (asked := _questions_of(tree, found.session)):
                return await self._answer(tree, asked[0], questions.read_answer(asked[0].question, text))
            return await self._reply(tree, found.id, text, decides=decides)

    async def answer(self, question: str, answer: Answer) -> RunHandle | None:
        answer = recordable(answer, Answer, "answer")
        if thread := thread_of_gate(question):
            return await self._decide(thread, question, answer.text)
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

    async def _decide(self, thread: str, gate: str, text: str) -> RunHandle | None:
        with self.holding(thread) as tree:
            found = tree.state(Threads)[plain(thread)]
            if found.open_gate is None or gate != gate_id(thread, found.gates):
                raise ConflictError(
                    f"{gate} is not open, so nothing was decided. `cortexfs answer` lists what waits."
                )
            return await self._reply(tree, found.id, text)

    async def _reply(
        self, tree: LiveTree, thread: str, text: str, *, decides: bool = True
    ) -> RunHandle | None:
        wakes = await self.engine.reply(tree, thread, text, decides=decides)
        await tree.sync()
        return await self._resume_if(wakes, tree, thread)

    async def _answer(self, tree: LiveTree, asked: QuestionAsked, answer: Answer) -> RunHandle | None:
        questions.answer(tree, asked.id, answer)
        await tree.sync()
        thread = tree.state(Sessions).runs[asked.run].started.thread
        return await self._resume_if(not tree.state(Waits).unanswered(), tree, thread) if thread else None

    async def _cancel(self, tree: LiveTree, id: str) -> bool:
        delegations = tree.state(Delegations)
        if record := delegations.all.get(id) or delegations.latest.get(id):
            if fence := [] if id == record.id else inbox.discard(tree, id):
                tree.commit(*fence)
            cancelled = await self.launcher.cancel(tree, record.id)
            await self.launcher.tidied(tree, record)
            return cancelled or bool(fence)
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


def _questions_of(tree: LiveTree, session: str) -> list[QuestionAsked]:
    sessions = tree.state(Sessions)
    return [asked for asked in tree.state(Waits).unanswered() if sessions.descends(asked.session, session)]
