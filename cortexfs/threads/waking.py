"""When a waiting thread goes on. A thread that waits holds no run, so all of this reads the record."""

from cortexfs.record.live import LiveTree
from cortexfs.record.tree import Tree
from cortexfs.sessions.state import Inboxes
from cortexfs.threads.backlog import Backlog, News
from cortexfs.threads.events import ThreadWoken
from cortexfs.threads.notices import queued, result_key
from cortexfs.threads.state import Thread, Threads


async def collect_news(
    tree: LiveTree, thread: Thread, backlog: Backlog | None, tasks: tuple[str, ...]
) -> News:
    """Put what the thread's tasks have delivered among its pending messages."""
    news = await backlog.news(thread, tasks) if backlog else News()
    if events := [event for notice in news.notices for event in queued(tree, thread.session, notice)]:
        tree.commit(*events)
    return news


async def wait_is_over(tree: LiveTree, thread: Thread, backlog: Backlog | None) -> bool:
    """Deliver what has come in. The wait ends when nothing is left to wait for, on a stall, or on a reply."""
    round_ = thread.round
    if round_.wait is None or round_.woken or round_.wait.question is not None:
        return round_.woken
    news = await collect_news(tree, thread, backlog, round_.wait.tasks)
    if round_ is not thread.round or thread.status != "waiting" or round_.woken:
        return False  # Another caller got there first.
    threads_left = set(round_.wait.threads).intersection(live_children(tree, thread))
    if tree.state(Inboxes).runnable(thread.session) or not (news.remaining or threads_left):
        tree.commit(ThreadWoken(thread.id))
    return round_.woken


def live_children(tree: Tree, thread: Thread) -> list[str]:
    """The child threads whose result is still to come. One that was cut off with its parent is among them."""
    threads, inboxes = tree.state(Threads), tree.state(Inboxes)
    return [
        child.id
        for child in map(threads.__getitem__, thread.children)
        if not (child.is_done or (child.ending and inboxes.has_seen(thread.session, result_key(child))))
    ]


def can_work(tree: Tree, thread: Thread) -> bool:
    """Whether a run that takes the thread up has anything to do for it or for a child."""
    if thread.status != "waiting" or thread.parked or thread.round.woken:
        return True
    threads = tree.state(Threads)
    return any(can_work(tree, threads[child]) for child in live_children(tree, thread))
