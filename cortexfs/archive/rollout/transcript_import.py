"""A plain or gzip transcript, made into a journal. What it cannot supply is recorded as a gap."""

import base64
import binascii
import codecs
import gzip
import hashlib
import re
import zlib
from collections.abc import Iterator
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path
from urllib.parse import unquote_to_bytes

import msgspec

from cortexfs.archive.rollout import transcript as form
from cortexfs.archive.rollout.draft import Draft
from cortexfs.archive.rollout.manifest import RefusedError, Versioned
from cortexfs.archive.rollout.selection import missing
from cortexfs.archive.rollout.soundness import is_amount
from cortexfs.errors import Exit
from cortexfs.record import bodies, messages
from cortexfs.record.appender import Appender
from cortexfs.record.attempts import AttemptFinished, AttemptStarted, Cost
from cortexfs.record.conversation import MessageAdded
from cortexfs.record.events import Event
from cortexfs.record.ids import new_id, new_id_in, new_root_id
from cortexfs.record.kept import ValueKept
from cortexfs.record.secrets import Secrets
from cortexfs.record.tree import Tree
from cortexfs.sessions.events import Outcome, RunFinished, RunOptions, RunStarted, SessionCreated
from cortexfs.sessions.imported import IMPORTED, TreeImported
from cortexfs.workspaces.refs import WorkspaceRef

NO_EVIDENCE = "A transcript holds no requests, responses, process output, thread steps or snapshots"

NO_RESULT = "The imported transcript has no result for this call. It may have taken effect."

_GZIP = b"\x1f\x8b"
_ATIF = re.compile(rb'\s*{\s*"schema_version":\s*"ATIF')
_TAR_MARK = slice(257, 262)
_NO_SETTINGS = ValueKept(hashlib.sha256(b"{}").hexdigest()[:16], msgspec.Raw(b"{}"))

Timed = tuple[datetime | None, Event]


def unpack(file: Path, staging: Path, here: WorkspaceRef, secrets: Secrets) -> tuple[Tree, TreeImported]:
    data = _read(file)
    transcript = _decode(secrets.mask_bytes(data.removeprefix(codecs.BOM_UTF8)))
    with closing(Draft(staging / new_root_id())) as draft:
        with closing(Appender(draft.folder / bodies.FILE)) as frames:
            builder = _Builder(transcript, draft.folder.name, bodies.BodyWriter(frames.append, secrets))
            events = list(builder.events(here))
        moment = next((at for at, _ in events if at), datetime.now(UTC))
        for at, event in events:
            draft.write(moment := at or moment, [event])
    gaps = tuple(dict.fromkeys([NO_EVIDENCE, *transcript.gaps, *builder.gaps]))
    provenance = TreeImported(transcript.sessions[0].id, hashlib.sha256(data).hexdigest(), gaps)
    return Tree.read(draft.folder), provenance


def _read(file: Path) -> bytes:
    with file.open("rb") as raw, gzip.open(raw) as inflated:
        try:
            data = (inflated if raw.peek(2).startswith(_GZIP) else raw).read(form.MAX_BYTES + 1)
        except (gzip.BadGzipFile, zlib.error, EOFError) as error:
            raise RefusedError(f"the file is not whole gzip data ({error})") from error
    if data[_TAR_MARK].startswith(b"ustar") and b"\0" in data[: _TAR_MARK.start]:
        raise RefusedError("the file is a tar archive. `cortexfs data merge` takes a pack")
    if len(data) > form.MAX_BYTES:
        raise RefusedError(f"the transcript is past its limit of {form.MAX_BYTES >> 20} MiB")
    return data


def _decode(data: bytes) -> form.Transcript:
    if _ATIF.match(data):
        raise RefusedError("ATIF is for evaluation tools. Export the session as a rollout or a transcript")
    try:
        if msgspec.json.decode(data, type=Versioned) != Versioned(form.FORMAT, form.VERSION):
            raise RefusedError(f"the file is not version {form.VERSION} of {form.FORMAT!r}")
        return msgspec.json.decode(data, type=form.Transcript)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise RefusedError(f"the file is neither a rollout ZIP nor a valid transcript ({error})") from error


def read_data_url(url: str) -> tuple[str, bytes]:
    """The media type and the bytes. Raises ValueError, with the cause, for anything else."""
    if url[:5].lower() != "data:":
        raise ValueError(f"it is not in the transcript, which refers to {url[:200]!r}")
    header, comma, payload = url[5:].partition(",")
    if not comma:
        raise ValueError("its data URL has no comma")
    data = unquote_to_bytes(payload)
    if header.lower().endswith(";base64"):
        packed = b"".join(data.split())
        try:
            data = base64.b64decode(packed + b"=" * (-len(packed) % 4), validate=True)
        except binascii.Error as error:
            raise ValueError("its data URL is not valid Base64") from error
    return header.partition(";")[0] or "text/plain", data


class _Builder:
    def __init__(self, transcript: form.Transcript, root: str, writer: bodies.BodyWriter) -> None:
        self.gaps: list[str] = []
        self._transcript, self._root, self._writer = transcript, root, writer
        self._run = new_id_in(root, "run")
        self._sessions: dict[str | None, str] = {}
        self._attempts: dict[str | None, str] = {}

    def events(self, here: WorkspaceRef) -> Iterator[Timed]:
        transcript = self._transcript
        workspace = WorkspaceRef("", transcript.scope, transcript.project) if transcript.scope else here
        for session in transcript.sessions:
            is_root = not self._sessions
            if session.id in self._sessions or is_root == (session.parent_id in self._sessions):
                raise RefusedError(f"the session {session.id[:80]!r} is listed twice, or before its parent")
            parent = self._sessions.get(session.parent_id)
            id = self._sessions[session.id] = self._root if is_root else new_id_in(self._root, "ses")
            yield None, SessionCreated(id, session.agent, session.title, workspace, parent)
            if is_root:
                yield None, _NO_SETTINGS
                yield None, RunStarted(self._run, id, IMPORTED, RunOptions(), _NO_SETTINGS.hash)
            for attempt in session.attempts:
                yield from self._attempt(id, attempt)
            yield from self._messages(id, session)
        yield None, RunFinished(self._run, Outcome("completed", "imported", Exit.COMPLETED))

    def _attempt(self, session: str, old: form.Attempt) -> Iterator[Timed]:
        if old.id in self._attempts or not is_amount(old.cost_usd):
            raise RefusedError(f"the attempt {old.id[:80]!r} is listed twice, or has an impossible cost")
        id = self._attempts[old.id] = new_id("att")
        known = Cost(historical=old.cost_usd, basis={"calculation": old.calculation or "not stated"})
        cost = Cost(unknown="The transcript gives no cost.") if old.cost_usd is None else known
        started = AttemptStarted(
            *(id, new_id("call"), session, self._run, IMPORTED, old.model, "transcript"),
            purpose=old.purpose,
            observed=False,
            source=old.source or old.id,
        )
        yield old.at, started
        yield old.at, AttemptFinished(id, old.status, cost, old.tokens)

    def _messages(self, id: str, session: form.Session) -> Iterator[Timed]:
        """Every tool call gets a result, which providers insist on when the session is continued."""
        waiting: list[str] = []
        for number, old in enumerate(session.messages, 1):
            if old.role != "tool":
                yield from self._unanswered(id, waiting)
                waiting = [call.id for call in old.tool_calls if old.role == "assistant"]
            elif old.tool_call_id in waiting:
                waiting.remove(old.tool_call_id)
            else:
                raise RefusedError(f"message {number} of {session.id[:80]!r} is the result of no tool call")
            yield old.at, MessageAdded(id, self._run, self._message(old))
        yield from self._unanswered(id, waiting)

    def _unanswered(self, session: str, calls: list[str]) -> Iterator[Timed]:
        for call in calls:
            self.gaps.append(f"The tool call {call[:80]!r} has no result")
            yield None, MessageAdded(session, self._run, messages.ToolMessage(call, NO_RESULT, is_error=True))

    def _message(self, old: form.Message) -> messages.Message:
        if old.role == "assistant":
            self.gaps += (missing(each.name, "a reply cannot carry one") for each in old.attachments)
            parts: list[messages.Text | messages.Reasoning | messages.ToolCall] = []
            parts += [messages.Reasoning(old.reasoning)] if old.reasoning else []
            parts += [messages.Text(old.text)] if old.text else []
            parts += (messages.ToolCall(call.id, call.name, call.arguments) for call in old.tool_calls)
            return messages.AssistantMessage(tuple(parts), self._attempts.get(old.attempt))
        files = tuple(map(self._attachment, old.attachments))
        if old.role == "user":
            return messages.UserMessage(old.text, files)
        return messages.ToolMessage(old.tool_call_id or "", old.text, old.is_error, attachments=files)

    def _attachment(self, old: form.Attachment) -> messages.Attachment:
        """Only inline bytes are taken. No path is read and no address is contacted."""
        cause = old.gap or "the transcript gives no source"
        if old.url:
            try:
                kind, data = read_data_url(old.url)
            except ValueError as error:
                cause = str(error)
            else:
                return messages.Attachment(old.name, old.media_type or kind, self._writer.put_chunks(data))
        self.gaps.append(missing(old.name, cause))
        return messages.Attachment(old.name, old.media_type or "application/octet-stream", gap=cause)
