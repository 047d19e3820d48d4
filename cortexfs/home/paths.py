"""Where everything lives in a Home."""

import os
from pathlib import Path


class Home:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.marker = root / "home.json"
        self.config = root / "config"
        self.definitions = self.config / "thread-templates"
        self.prompts = root / "prompts"
        self.plugins = root / "plugins"
        self.hooks = root / "hooks"
        self.projects = root / "context" / "projects"
        self.data = root / "data"
        self.sessions = self.data / "sessions"
        self.inbox = self.data / "inbox"
        self.operations = self.data / "operations"
        self.snapshots = self.data / "snapshots"
        self.undone = self.data / "undone"
        self.meta = self.data / "meta"
        self.index = self.meta / "index"
        self.pending = self.meta / "rollout" / "recovery-pending.json"
        self.thread_folders = root / "tmp" / "threads"
        self.worktrees = root / "tmp" / "worktrees"
        self.run = root / "run"

    @classmethod
    def locate(cls, given: str | os.PathLike[str] | None = None) -> "Home":
        """The Home that was asked for, else `CORTEX_HOME`, else `~/.cortex`."""
        return cls(Path(given or os.environ.get("CORTEX_HOME") or "~/.cortex").expanduser().resolve())


def shipped(name: str) -> Path:
    """The `defaults` or `schemas` folder: inside an installed wheel, or at the top of a checkout."""
    package = Path(__file__).parent.parent
    installed = package / "shipped" / name
    return installed if installed.is_dir() else package.parent / name
