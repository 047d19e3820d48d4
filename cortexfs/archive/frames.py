"""The frames of `bodies.bin` that a journal refers to."""

import zlib
from collections.abc import Iterator

from cortexfs.archive import copying
from cortexfs.record import bodies
from cortexfs.record.attempts import AttemptFinished, AttemptStarted
from cortexfs.record.bodies import BodyRef
from cortexfs.record.conversation import MessageAdded
from cortexfs.record.events import Event
from cortexfs.record.messages import AssistantMessage, ToolMessage
from cortexfs.record.tree import Tree
from cortexfs.tools.events import ProcessOutput, SkillLoaded


def frames_end(tree: Tree) -> int:
    """Where the last of them ends. What follows in the file belongs to later lines."""
    end = max((sum(bodies.place_of(ref)[:2]) for ref in references(tree)), default=0)
    return min(end, copying.size_of(tree.folder / bodies.FILE))


def broken_frames(tree: Tree) -> list[int]:
    frames = sorted({bodies.place_of(ref) for ref in references(tree)})
    if not copying.size_of(path := tree.folder / bodies.FILE):
        return [offset for offset, _, _ in frames]
    broken = []
    with path.open("rb") as file:
        for offset, length, crc in frames:
            file.seek(offset)
            if zlib.crc32(file.read(length)) != crc:
                broken.append(offset)
    return broken


def references(tree: Tree) -> Iterator[BodyRef]:
    kinds: tuple[type[Event], ...] = (
        AttemptStarted,
        AttemptFinished,
        MessageAdded,
        ProcessOutput,
        SkillLoaded,
    )
    for event, _ in tree.scan(*kinds):
        match event:
            case AttemptStarted(request=str(ref)) | AttemptFinished(response=str(ref)):
                yield ref
            case SkillLoaded(content=refs) | ProcessOutput(chunks=refs):
                yield from refs
            case MessageAdded(message=message) if not isinstance(message, AssistantMessage):
                yield from (chunk for attachment in message.attachments for chunk in attachment.chunks)
                yield from message.original if isinstance(message, ToolMessage) else ()
