"""Writes the readable files beside a journal."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path

import msgspec

from cortexfs.home.files import replace_file
from cortexfs.home.model import Model, to_json
from cortexfs.home.paths import Home
from cortexfs.record.tree import Tree
from cortexfs.reports.activity import Activity
from cortexfs.reports.lookup import qualified
from cortexfs.reports.sessions import SessionViews
from cortexfs.reports.standing import Presence
from cortexfs.reports.threads import thread_view
from cortexfs.reports.transcript import Transcript
from cortexfs.sessions.state import Inboxes, Sessions
from cortexfs.threads.state import Threads

TRANSCRIPT = "transcript.md"

_NONE: Mapping[str, int] = {}


class _Reflects(Model, frozen=True):
    journal_offset: int


def reflected(tree: Tree) -> int:
    """How much of the journal the views reflect. The root's view says, for it is written last."""
    try:
        data = (tree.folder / f"{tree.root}.json").read_bytes()
        offset = msgspec.json.decode(data, type=_Reflects).journal_offset
    except (FileNotFoundError, msgspec.DecodeError):
        return 0
    return offset if offset <= tree.size else 0


class ViewFiles:
    def __init__(self, home: Home, tree: Tree, presence: Presence) -> None:
        self._home, self._tree, self._presence = home, tree, presence
        self._sessions = SessionViews(tree, presence)

    def write_session(self, id: str) -> None:
        _write_json(f"{self._tree.folder}/{id}.json", self._sessions.session(id))

    def write_changes(self, since: int, ahead: Mapping[str, int] = _NONE) -> None:
        """Write what has changed from offset `since` on. The sessions that are `ahead` have their own."""
        tree, activity = self._tree, self._tree.state(Activity)
        if since == tree.size or tree.root not in tree.state(Sessions).sessions:
            return
        for id in self._changed_children(since, ahead):
            self.write_session(id)
        for thread in tree.state(Threads):
            if not thread.ending or activity.threads.get(thread.id, 0) >= since:
                _write_json(f"{tree.folder}/{thread.id}.json", thread_view(tree, thread, self._presence))
        for id, offset in activity.inboxes.items():
            if offset >= ahead.get(id, since):
                self._write_inbox(id)
        replace_file(
            tree.folder / TRANSCRIPT, *tree.state(Transcript).pieces(tree), durable=False, mode=0o400
        )
        self.write_session(tree.root)

    def _changed_children(self, since: int, ahead: Mapping[str, int]) -> Iterator[str]:
        """With their ancestors, since a session's view includes the spend of its descendants."""
        sessions, seen = self._tree.state(Sessions).sessions, {self._tree.root}
        for id, stamp in self._tree.state(Activity).sessions.items():
            changed = id if stamp.offset >= ahead.get(id, since) and id in sessions else None
            while changed and changed not in seen:
                seen.add(changed)
                yield changed
                changed = sessions[changed].parent

    def _write_inbox(self, session: str) -> None:
        """Only the JSON files are the view. A `.md` file there is new mail."""
        pending = {f"{mail.id}.json": mail for mail in self._tree.state(Inboxes).pending(session)}
        place = f"{self._home.inbox}/{qualified(session, self._tree.key)}"
        if not (pending or os.path.isdir(place)):
            return
        (folder := Path(place)).mkdir(parents=True, exist_ok=True)
        shown = {path.name for path in folder.glob("*.json")}
        for name in shown - pending.keys():
            (folder / name).unlink()
        for name in pending.keys() - shown:
            _write_json(folder / name, pending[name])


def _write_json(path: str | Path, view: object) -> None:
    replace_file(path, to_json(view, indent=2) + b"\n", durable=False, mode=0o400)
