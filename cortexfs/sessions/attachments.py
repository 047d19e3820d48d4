"""Files that come with a message. They are kept whole, before anything is extracted from them."""

from collections.abc import Sequence
from pathlib import Path

from cortexfs.errors import CortexError
from cortexfs.record.log import SessionLog
from cortexfs.record.messages import Attachment

MAX_BYTES = 64 << 20
"""For all the files of one message."""


def attach_files(log: SessionLog, files: Sequence[Path]) -> tuple[Attachment, ...]:
    """Nothing is recorded unless every file can be read."""
    if not files:
        return ()
    import mimetypes

    if odd := next((file for file in files if not file.is_file()), None):
        raise CortexError(f"{odd} cannot be attached: there is no such file.")
    try:
        if sum(file.stat().st_size for file in files) > MAX_BYTES:
            raise CortexError(f"The attached files come to more than {MAX_BYTES >> 20} MiB.")
        contents = [file.read_bytes() for file in files]
    except OSError as error:
        raise CortexError(f"{error.filename} cannot be attached: {error.strerror}.") from error
    return tuple(
        log.attach(file.name, mimetypes.guess_type(file)[0] or "application/octet-stream", data)
        for file, data in zip(files, contents, strict=True)
    )
