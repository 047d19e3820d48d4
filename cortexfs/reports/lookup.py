"""From an id to its tree, without scanning the Home.

After a merge, several branches may hold one id. It then means the branch that goes by the root's own id,
and `ID.BRANCH` means another.
"""

import re
from collections.abc import Iterable

from cortexfs.delegation.state import Delegations
from cortexfs.errors import ConflictError, NotFoundError
from cortexfs.home.paths import Home
from cortexfs.record.events import Reducer
from cortexfs.record.ids import root_of
from cortexfs.record.pending import PendingLedger
from cortexfs.record.store import folder_of
from cortexfs.record.tree import JOURNAL, Tree
from cortexfs.reports.index import Index
from cortexfs.reports.summaries import Summary, read_summary, summaries
from cortexfs.sessions.state import Sessions

_ID = re.compile(r"((?:ses|run|ctx|thr|op)_[0-9a-f]+)(?:\.([0-9a-f]+))?")
_KINDS = {"ses": "session", "run": "run", "ctx": "delegation", "thr": "thread"}


def plain(id: str) -> str:
    """The id as its journal spells it."""
    return id.partition(".")[0]


def qualified(id: str, key: str) -> str:
    """What the user types to mean this id in this tree."""
    return id + key[len(plain(key)) :]


def find(home: Home, id: str, *reducers: type[Reducer]) -> Tree:
    return Tree.read(folder_of(home, locate(home, id)), *reducers)


def locate(home: Home, id: str) -> str:
    """The key of the tree that holds this session, run, delegation, thread or operation."""
    match = _ID.fullmatch(id)
    name, branch = match.groups() if match else ("", None)
    keys = _thread_keys(home, name) if name.startswith("thr_") else _keys_in_family(home, name)
    if branch:
        keys = [key for key in keys if branch in (key.partition(".")[2], key[4:])]
    elif len(set(map(plain, keys))) == 1 and plain(keys[0]) in keys:
        return plain(keys[0])
    if len(keys) > 1:
        choices = " or ".join(f"{name}.{key.partition('.')[2] or key[4:]}" for key in sorted(keys))
        raise ConflictError(f"Since a merge, {name} names more than one thing. Say {choices}.")
    if not keys:
        raise not_found(id)
    return keys[0]


def not_found(id: str, prefix: str | None = None) -> NotFoundError:
    kind = _KINDS.get(prefix or id[:3], "session, run or thread")
    lister = "thread" if kind == "thread" else "session"
    return NotFoundError(f"There is no {kind} {id}. `cortexfs {lister} list --all` shows what this Home has.")


def family(home: Home, root: str) -> list[str]:
    """The keys of a root's branches."""
    index = Index(home)
    others = (
        index.keys_for(root) if index.exists() else [path.name for path in home.sessions.glob(f"{root}.*")]
    )
    return _present(home, [root, *others])


def _keys_in_family(home: Home, name: str) -> list[str]:
    root = name if name.startswith("op_") else root_of(name)
    keys = family(home, root) if root else []
    return keys if len(keys) < 2 or name == root else [key for key in keys if _holds(home, key, name)]


def _holds(home: Home, key: str, name: str) -> bool:
    tree = Tree.read(home.sessions / key, Sessions, Delegations)
    sessions = tree.state(Sessions)
    return name in sessions.sessions or name in sessions.runs or name in tree.state(Delegations).all


def _thread_keys(home: Home, name: str) -> list[str]:
    index, pending = Index(home), PendingLedger(home).listed()
    if keys := _present(home, index.keys_for(name)):
        return keys
    if pending is None or not index.exists():
        return _with_thread(summaries(home), name)
    # A thread gets its alias when its tree first rests, and a power cut can lose an alias but not a row.
    return _with_thread((read_summary(home, key) for key in pending), name) or _present(
        home, (key for key, row in index.rows() if f'{{"id":"{name}"'.encode() in row)
    )


def _with_thread(candidates: Iterable[Summary], name: str) -> list[str]:
    return [summary.key for summary in candidates if any(thread.id == name for thread in summary.threads)]


def _present(home: Home, keys: Iterable[str]) -> list[str]:
    return [key for key in dict.fromkeys(keys) if (folder_of(home, key) / JOURNAL).exists()]
