"""What an export covers: a journal fixed at one line, and an account of what its evidence lacks."""

from collections.abc import Iterator
from dataclasses import dataclass

from cortexfs.archive.frames import broken_frames
from cortexfs.archive.heirs import ancestry
from cortexfs.errors import ConflictError, DamageError
from cortexfs.home.paths import Home
from cortexfs.record.conversation import MessageAdded
from cortexfs.record.lines import hash_of
from cortexfs.record.messages import AssistantMessage
from cortexfs.record.tree import Tree
from cortexfs.reports.lookup import locate, plain
from cortexfs.reports.results import ended_commands, run_gaps, run_record
from cortexfs.reports.summaries import FOLDS, read_whole_lines
from cortexfs.sessions.imported import TreeImported
from cortexfs.sessions.state import Sessions
from cortexfs.tools.events import ProcessBackgrounded


@dataclass(frozen=True)
class Selection:
    tree: Tree
    run: str | None
    sources: list[Tree]
    """The trees that its sessions inherit messages from, each as far as it was when they forked."""
    gaps: list[str]


def select(home: Home, session: str, run: str | None) -> Selection:
    """With a run, what came before it is included, as its context. What came after it is not."""
    key = locate(home, session)
    if plain(session) != plain(key):
        raise ConflictError(f"{session} is part of the session {key}. Export that, with --run for one run.")
    tree, damage = read_whole_lines(home, key, Sessions)
    if tree.root not in tree.state(Sessions).sessions:
        raise DamageError(damage or f"{tree.journal} does not hold the session yet.")
    run = run and plain(run)
    if run and run_record(tree, run).outcome:
        marks = (f'"run":"{run}"'.encode(), f'"id":"{run}"'.encode())
        tree = _through(tree, *marks)
    tree.load(*FOLDS)
    gaps = ["The journal is damaged, and only the lines before the damage are here"] * bool(damage)
    gaps += _gaps(tree, [run] if run else list(tree.state(Sessions).runs))
    sources = ancestry(tree)
    gaps += [f"The messages inherited from {root} are missing" for root in sources.missing]
    return Selection(tree, run, sources.trees, list(dict.fromkeys(gaps)))


def _through(tree: Tree, *marks: bytes) -> Tree:
    """The tree as it was after the last line that holds one of the marks."""
    earlier = Tree(tree.folder)
    for offset, line in tree.raw_lines():
        if any(mark in line for mark in marks):
            earlier.size, earlier.head = offset + len(line), hash_of(line)
    return earlier


def _gaps(tree: Tree, runs: list[str]) -> Iterator[str]:
    for imported, _ in tree.scan(TreeImported):
        yield from imported.gaps
    for run in runs:
        if run_record(tree, run).outcome is None:
            yield f"{run} has not finished"
        yield from run_gaps(tree, run)
    yield from _open_streams(tree, runs)
    if broken := broken_frames(tree):
        yield f"{len(broken)} recorded bodies are missing or do not verify"
    for added, _ in tree.scan(MessageAdded):
        if added.run in runs and not isinstance(added.message, AssistantMessage):
            yield from (missing(each.name, each.gap) for each in added.message.attachments if each.gap)


def missing(attachment: str, cause: str) -> str:
    return f"The attachment {attachment!r} is missing: {cause}"


def _open_streams(tree: Tree, runs: list[str]) -> Iterator[str]:
    ended = ended_commands(tree)
    for started, _ in tree.scan(ProcessBackgrounded):
        if started.run in runs and (started.session, started.call) not in ended:
            yield f"The output of the background command {started.call} has not ended"
