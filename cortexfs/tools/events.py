"""What tools record beside their calls and results."""

from cortexfs.record.bodies import BodyRef
from cortexfs.record.events import Event, Stamp


class GroupsExpanded(Event, frozen=True, tag="tool.groups_expanded"):
    session: str
    groups: tuple[str, ...]


class SkillLoaded(Event, frozen=True, tag="skill.loaded"):
    session: str
    run: str
    name: str
    sha256: str
    content: tuple[BodyRef, ...]
    """The file as it was on disk."""


class FileSeen(Event, frozen=True, tag="tool.file_seen"):
    """The session read or wrote this version of a file."""

    session: str
    file: str
    version: str
    """Digests of its name and of its text."""


class ProcessBackgrounded(Event, frozen=True, tag="process.backgrounded"):
    """Its streams are open until a `ProcessOutput` of the same call has an exit code."""

    session: str
    run: str
    call: str


class ProcessOutput(Event, frozen=True, tag="process.output"):
    session: str
    run: str
    call: str
    chunks: tuple[BodyRef, ...] = ()
    """Joined, they are frames that `capture.read_frames` splits into stdout and stderr, in order."""
    masked: bool = False
    exit_code: int | None = None


class SeenFiles:
    EVENTS = (FileSeen,)

    def __init__(self) -> None:
        self.versions: dict[tuple[str, str], str] = {}

    def apply(self, event: FileSeen, stamp: Stamp) -> None:
        self.versions[event.session, event.file] = event.version


class ExpandedGroups:
    EVENTS = (GroupsExpanded,)

    def __init__(self) -> None:
        self.by_session: dict[str, frozenset[str]] = {}

    def apply(self, event: GroupsExpanded, stamp: Stamp) -> None:
        self.by_session[event.session] = self.by_session.get(event.session, frozenset()).union(event.groups)
