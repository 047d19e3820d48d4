"""What marks work that arrived in an import. It is evidence, and its definitions never run here."""

from cortexfs.errors import ConflictError
from cortexfs.record.events import Event
from cortexfs.record.tree import Tree
from cortexfs.sessions.state import Sessions

IMPORTED = "imported"
"""The owner of every imported run."""


class TreeImported(Event, frozen=True, tag="tree.imported"):
    source: str
    """The root session's id where it was exported."""
    sha256: str
    """Of the manifest or transcript."""
    gaps: tuple[str, ...] = ()


def require_local(tree: Tree, run: str) -> None:
    """Going on with an imported run would use the hooks, commands and permissions that came with it."""
    if tree.state(Sessions).runs[run].started.owner == IMPORTED:
        raise ConflictError(
            "Imported work is never run again. Go on under this Home's own definitions, with "
            f"`cortexfs thread fork` or `cortexfs send --session {tree.key}`."
        )
