"""The child threads of one thread. They run in its run, its tree and its workspace, and within its cap."""

import asyncio
from collections.abc import Awaitable, Callable

from cortexfs.errors import CortexError
from cortexfs.record.ids import new_id_in
from cortexfs.record.live import LiveTree
from cortexfs.sessions.events import SessionCreated
from cortexfs.threads import events as ev
from cortexfs.threads.creation import Beginning, create, new_thread_id
from cortexfs.threads.job import Job
from cortexfs.threads.notices import reported
from cortexfs.threads.plans import plan_for
from cortexfs.threads.state import Thread, Threads
from cortexfs.threads.waking import can_work, live_children

MAX_DEPTH = 3
MAX_IN_A_TREE = 100


class ChildThreads:
    def __init__(
        self, job: Job, run: Callable[[Job], Awaitable[object]], on_rest: Callable[[], None]
    ) -> None:
        self._job = job
        self._threads = job.tree.state(Threads)
        self._run = run
        self._on_rest = on_rest
        self._failure: BaseException | None = None
        self._stopped = False
        self.running: dict[str, tuple[Job, asyncio.Future[object]]] = {}

    def live(self) -> list[str]:
        return live_children(self._job.tree, self._job.thread)

    def start(self, template: str, message: str) -> str:
        job, thread = self._job, self._job.thread
        if len(self._threads.lineage(thread.id)) > MAX_DEPTH or len(self._threads.by_id) > MAX_IN_A_TREE:
            raise CortexError(
                f"Child threads nest {MAX_DEPTH} deep, and there can be {MAX_IN_A_TREE} in all."
            )
        plan = plan_for(job.run.config.current, template)
        job.services.check(job.run, plan.template, capped=job.capped)
        workspace = thread.created.workspace
        anchor = SessionCreated(
            new_id_in(job.tree.root, "ses"),
            plan.template.entry.agent,
            message[:80],
            workspace,
            thread.session,
        )
        metadata = ev.Metadata(thread.created.metadata.channel, "thread_start")
        beginning = Beginning(new_thread_id(), plan, message, anchor.id, workspace, metadata, thread.id)
        self._launch(create(job.run, beginning, anchor))
        return beginning.id

    def take_up(self) -> None:
        """Run the children that were cut off, or whose wait is over."""
        job = self._job
        for id in self.live():
            child = self._threads[id]
            if child.ending and job.thread.addition:
                continue  # One added step is no reason to pay for the rest of a child.
            if not (self._stopped or job.run.stop) and id not in self.running and can_work(job.tree, child):
                job.tree.commit(ev.ThreadResumed(id, job.run.id))
                self._launch(child)

    async def finish(self) -> None:
        while self.running:
            await asyncio.wait([task for _, task in self.running.values()])
        self.raise_failure()

    async def cancel(self, id: str) -> None:
        """Cancel one child, and tell its parent."""
        if id in self.running:
            child, task = self.running[id]
            child.cancelled_alone = True
            task.cancel()
            await asyncio.wait([task])
        cancel_resting(self._job.tree, self._threads[id])

    async def cancel_all(self) -> None:
        await self.stop()
        for id in self.live():
            cancel_resting(self._job.tree, self._threads[id], report=False)

    async def stop(self) -> None:
        """Cut the children off. They go on when their parent is resumed."""
        self._stopped = True
        if tasks := [task for _, task in self.running.values()]:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)

    def raise_failure(self) -> None:
        """A child's own errors are its result. This is for what stops everything, such as a full disk."""
        if self._failure:
            raise self._failure

    def _launch(self, child: Thread) -> None:
        job = Job(self._job.services, self._job.run, child, self._job)
        task = asyncio.ensure_future(self._run(job))
        self.running[child.id] = job, task
        task.add_done_callback(lambda _: self._rest(child.id))

    def _rest(self, id: str) -> None:
        job, task = self.running.pop(id)
        if not task.cancelled() and (failure := task.exception()):
            self._failure, self._stopped = failure, True
        elif job.cancelled_alone:
            cancel_resting(job.tree, job.thread)
        self._on_rest()


def cancel_resting(tree: LiveTree, thread: Thread, *, report: bool = True) -> None:
    """Cancel a thread that no run is working on. Its children are not reported, so they resume with it."""
    threads = tree.state(Threads)
    for child in live_children(tree, thread):
        cancel_resting(tree, threads[child], report=False)
    if thread.ending is None:
        ending = ev.Ending("cancelled", "cancelled", approved=thread.approved)
        tree.commit(ev.ThreadEnded(thread.id, ending), *(reported(tree, thread, ending) if report else ()))
