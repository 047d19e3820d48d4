"""What a model is shown of an attachment. The record keeps the original whatever happens here."""

import base64

import msgspec

from cortexfs.errors import DamageError
from cortexfs.record.log import SessionLog
from cortexfs.record.messages import Attachment

PDF = "application/pdf"
_IMAGE_BYTES = 3_750_000
"""5 MB once encoded, the lowest limit among the vendors."""
_MEDIA_BYTES = {f"image/{kind}": _IMAGE_BYTES for kind in ("png", "jpeg", "gif", "webp")} | {PDF: 20_000_000}
_TEXT_BYTES = 2_000_000


class Media(msgspec.Struct, frozen=True):
    name: str
    media_type: str
    base64: str

    @property
    def url(self) -> str:
        return f"data:{self.media_type};base64,{self.base64}"


Content = str | Media


def shown(log: SessionLog, attachment: Attachment) -> Content:
    """An image or PDF as it is, a text file as text, and anything else as a note that says why not."""
    name, media_type = attachment.name, attachment.media_type
    if attachment.gap:
        return _note(name, attachment.gap)
    try:
        data = log.content(attachment)
    except DamageError:
        return _note(name, "its stored copy is damaged")
    if len(data) > (limit := _MEDIA_BYTES.get(media_type, _TEXT_BYTES)):
        return _note(name, f"it has {len(data):,} bytes and the limit is {limit:,}")
    if media_type in _MEDIA_BYTES and data:
        return Media(name, media_type, base64.b64encode(data).decode())
    if b"\0" in data:
        return _note(name, f"it is binary ({media_type})")
    text = data.decode("utf-8-sig", "replace").replace("\r\n", "\n")
    return f"<attachment name={name!r}>\n{text}\n</attachment>"


def _note(name: str, reason: str) -> str:
    return f"[The attachment {name!r} is not shown: {reason}.]"
