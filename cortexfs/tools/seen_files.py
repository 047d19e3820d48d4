"""Which version of each file a session has seen. It is in the journal, so it outlasts a restart."""

import hashlib
import os

from cortexfs.tools.base import ToolContext
from cortexfs.tools.events import FileSeen, SeenFiles
from cortexfs.tools.text_files import TextFile


def seen(path: str, file: TextFile, context: ToolContext) -> FileSeen:
    # The digest is of what a model would see, so that it cannot be used to guess a secret.
    text = context.log.tree.secrets.mask(file.plain)
    return FileSeen(context.log.session, _digest(_name(path, context)), _digest(text))


def has_changed(now: FileSeen, context: ToolContext) -> bool:
    """Whether the session last saw another version of this file."""
    versions = context.log.tree.state(SeenFiles).versions
    return versions.get((now.session, now.file), now.version) != now.version


def _name(path: str, context: ToolContext) -> str:
    """The same after the workspace or the Home has moved."""
    for label, folder in (("workspace", context.site.workspace), ("home", context.site.home.root)):
        if folder and path.startswith(top := f"{os.path.realpath(folder)}/"):
            return f"{label}/{path.removeprefix(top)}"
    return path


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:16]
