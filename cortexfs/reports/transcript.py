"""`transcript.md`. What users and models wrote is indented as code, so it can never pass for structure."""

import re
from collections.abc import Iterator

from cortexfs.record.tree import Tree
from cortexfs.reports.activity import Activity, Entry
from cortexfs.sessions.state import Sessions

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_LABELS = {"user": "Prompt", "reply": "Reply", "tool": "Tools", "error": "Tool error"}


def transcript(tree: Tree) -> bytes:
    opening = (
        f"# {tree.key}\n\nThe first {tree.size} bytes of journal.jsonl, with long texts shortened "
        "and no tool results. "
        f"`cortexfs session show {tree.key}` has everything. Times are UTC.\n"
    )
    text = opening + "".join(_blocks(tree.state(Activity).entries, tree.state(Sessions)))
    return _CONTROL.sub("\ufffd", text.replace("\r\n", "\n")).encode()


def _blocks(entries: list[Entry], sessions: Sessions) -> Iterator[str]:
    speaker = before = None
    for at, session, kind, text in entries:
        if kind == before == "tool" and session == speaker:
            yield _indented(text)[1:]
        elif kind in _LABELS:
            if session != speaker:
                speaker = session
                known = sessions.sessions.get(session)
                yield f"\n### {known.agent if known else 'session'} ({session})\n"
            yield f"\n{_LABELS[kind]}, {at.isoformat()[11:19]}:\n{_indented(text)}"
        else:
            speaker = None
            title, _, detail = text.partition("\n")
            yield f"\n## {title} ({at.isoformat(' ')[:19]})\n{_indented(detail) if detail else ''}"
        before = kind


def _indented(text: str) -> str:
    return "\n    " + text.rstrip().replace("\n", "\n    ") + "\n"
