"""The system prompt: the agent's own, where it works, and what the project's `AGENTS.md` files say."""

import os
import sys
from pathlib import Path

from cortexfs.backends.base import Turn
from cortexfs.errors import CortexError
from cortexfs.home.git import from_the_root

FILE = "AGENTS.md"
MAX_BYTES = 256 << 10

_DEFAULT = (
    "You are a capable, careful agent. Use your tools to do what is asked and to check the result. "
    "Read before you change anything, keep changes to what the task needs, and make independent tool calls "
    "together. End with a short, truthful account of what you did and of anything left undone."
)
_KEPT_WORKSPACES = 256


class Instructions:
    def __init__(self) -> None:
        self._places: dict[Path, list[str]] = {}
        self._texts: dict[str, tuple[tuple[int, int, int], str]] = {}

    def system_prompt(self, turn: Turn) -> str:
        sections = [turn.agent.system_prompt or _DEFAULT]
        if workspace := turn.site.workspace:
            sections.append(f"Working directory: {workspace}\nPlatform: {sys.platform}")
            if turn.settings.prompt.instructions:
                sections += self.project(workspace)
        sections.append(turn.settings.prompt.append)
        prompt = "\n\n".join(filter(None, sections))
        # A folder's name may hold bytes that are not UTF-8, which JSON cannot carry.
        return turn.log.tree.secrets.mask(prompt.encode(errors="replace").decode())

    def project(self, workspace: Path) -> list[str]:
        """A section for each `AGENTS.md`, the outermost first."""
        if workspace not in self._places:
            if len(self._places) >= _KEPT_WORKSPACES:
                self._places.clear()
                self._texts.clear()
            self._places[workspace] = [str(folder / FILE) for folder in from_the_root(workspace)]
        places = self._places[workspace]
        # Most are missing, which `access` says without the cost of an exception.
        found = (place for place in places if os.access(place, os.F_OK) and os.path.isfile(place))
        return [self._section(place, places[0]) for place in found]

    def _section(self, place: str, topmost: str) -> str:
        try:
            status = os.stat(place)
            version = (status.st_ino, status.st_mtime_ns, status.st_size)
            if place not in self._texts or self._texts[place][0] != version:
                self._texts[place] = (version, _read(Path(place), Path(topmost).parent, status.st_size))
        except OSError as error:
            raise CortexError(f"Cannot read {place}: {error.strerror}.") from error
        return self._texts[place][1]


def _read(path: Path, root: Path, size: int) -> str:
    # A cloned repository must not be able to send the user's other files to a model.
    if not path.resolve().is_relative_to(root.resolve()):
        return f"{path} links to a file outside the project, so it was not read."
    if size > MAX_BYTES:
        raise CortexError(
            f"{path} is larger than {MAX_BYTES >> 10} KiB. Shorten it, or set prompt.instructions to false."
        )
    text = path.read_text("utf-8-sig", "replace").strip()
    return text and f"Instructions from {path}:\n\n{text}"
