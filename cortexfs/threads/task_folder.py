"""Where a manager's files live: under its task, so that they outlast any one thread."""

import hashlib
import re
from pathlib import Path

from cortexfs.home.paths import Home


def manager_folder(home: Home, project: str, task: str) -> Path:
    """A task's id may be any text. One that is no plain file name is told apart by its hash."""
    name = re.sub(r"[^\w.-]|^\.", "_", task)[:50]
    if name != task:
        name += "-" + hashlib.sha256(task.encode()).hexdigest()[:8]
    return home.projects / project / "manager" / name
