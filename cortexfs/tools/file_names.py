"""Names that a model cannot type: decomposed accents, odd spaces, and bytes that are not UTF-8."""

import os
import re
from pathlib import Path

from cortexfs.tools.base import Access, ToolError

_VARIABLE = re.compile(r"\$\{?[A-Z_]+\}?(?=/)")


def as_on_disk(access: Access, workspace: Path | None) -> Access:
    """Respell a path that does not exist, where exactly one name in its folder looks the same."""
    path = access.target
    if access.kind not in ("read", "write"):
        return access
    if (variable := _VARIABLE.match(path)) and not os.path.lexists(Path(workspace or "/", variable[0])):
        raise ToolError(f"Only Bash expands {variable[0]}. Give the path that it stands for.")
    is_plain = path.isascii() and " " not in path and "?" not in path
    if is_plain or "\0" in path:
        return access
    found = ""
    for name in Path(workspace or "/", os.path.expanduser(path)).parts:
        found = os.path.join(found, _look_alike(found, name))
    return Access(access.kind, found) if workspace or os.path.isabs(path) else access


def _look_alike(folder: str, name: str) -> str:
    if os.path.lexists(os.path.join(folder, name)) or not os.access(folder, os.R_OK | os.X_OK):
        return name
    wanted = _look(name)
    alike = [other for other in os.listdir(folder) if _look(other) == wanted]
    return alike[0] if len(alike) == 1 else name


def _look(name: str) -> str:
    import unicodedata

    return re.sub(r"\s", " ", unicodedata.normalize("NFC", name.encode(errors="replace").decode()))
