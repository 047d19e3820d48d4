"""What the channel keeps across restarts. One file holds all that must change together."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import msgspec

from cortexfs.errors import CortexError, DamageError, RecordingError
from cortexfs.home.files import make_folder, replace_file
from cortexfs.home.model import Model, to_json
from cortexfs.home.paths import Home
from cortexfs.sessions.events import ReplyAnchor
from cortexfs.slack.channel import Incoming, Post

T = TypeVar("T")


class Following(Model, frozen=True):
    anchor: ReplyAnchor
    told: int = 0
    """The run's last event whose posts are in the outbox, or sent."""


class Shown(Model, frozen=True):
    """The latest question of a topic."""

    question: str
    message: str | None = None
    """None until it has been posted."""
    is_first: bool = False
    """No other question came before it there, so that a typed yes can mean nothing else."""
    is_partial: bool = False
    """Slack rejected a piece of it."""


class Rest(Model, frozen=True):
    """The progress message of a run that left its thread waiting."""

    anchor: ReplyAnchor
    card: str
    title: str
    spent: str


class Watch(Model, frozen=True):
    """The latest run of a thread that has not ended."""

    session: str
    run: str
    rest: Rest | None = None


class State(msgspec.Struct, rename="camel"):
    seen: list[str] = []
    inbox: list[Incoming] = []
    handling: Incoming | None = None
    following: dict[str, Following] = {}
    watched: dict[str, Watch] = {}
    """By thread."""
    outbox: list[Post] = []
    cards: dict[str, str] = {}
    """The message that shows each card."""
    unconfirmed: dict[str, float] = {}
    """When each post was first sent that may have arrived all the same."""
    shown: dict[str, Shown] = {}
    """By `topic_key`."""


def topic_key(channel: str, topic: str | None) -> str:
    return f"{channel}/{topic}"


class Topic(Model, frozen=True):
    session: str
    thread: str


class Memory:
    def __init__(self, home: Home, on_failure: Callable[[RecordingError], None]) -> None:
        self._folder = home.meta / "slack"
        self._on_failure = on_failure
        self.state = _read(self._folder / "state.json", State) or State()

    def save(self) -> bool:
        return self._write(self._folder / "state.json", self.state)

    def topic(self, anchor: ReplyAnchor) -> Topic | None:
        return _read(self._path(anchor.channel, anchor.message), Topic)

    def latest(self, channel: str) -> Topic | None:
        return _read(self._path(channel, ""), Topic)

    def link(self, anchor: ReplyAnchor, topic: Topic) -> None:
        self._write(self._path(anchor.channel, anchor.message), topic)
        self._write(self._path(anchor.channel, ""), topic)

    def _path(self, channel: str, message: str) -> Path:
        name = hashlib.sha256(topic_key(channel, message).encode()).hexdigest()[:24]
        return self._folder / "topics" / f"{name}.json"

    def _write(self, path: Path, value: object) -> bool:
        try:
            make_folder(path.parent)
            replace_file(path, to_json(value, indent=2), mode=0o600)
        except OSError as error:
            self._on_failure(RecordingError(f"{path} cannot be written: {error.strerror}."))
            return False
        return True


def _read(path: Path, kind: type[T]) -> T | None:
    try:
        return msgspec.json.decode(path.read_bytes(), type=kind)
    except FileNotFoundError:
        return None
    except OSError as error:
        raise CortexError(f"{path} cannot be read: {error.strerror}.") from error
    except msgspec.DecodeError as error:
        raise DamageError(f"{path} is damaged: {error}. Move it away to go on without it.") from error
