"""Python environments under `.cache/`, for tools that must stay out of the development environment."""

import socket
import subprocess
import sys
import venv
from pathlib import Path

CHECKOUT = Path(__file__).parents[2]
CACHE = CHECKOUT / ".cache"


def pip_install(folder, *arguments):
    subprocess.run([folder / "bin" / "python", "-m", "pip", "install", "--quiet", *arguments], check=True)


def environment(folder, *requirements):
    """The environment's `bin` folder. It is made anew when the requirements change or a set-up broke off."""
    receipt, wanted = folder / "requirements.txt", "\n".join(requirements)
    if not receipt.exists() or receipt.read_text() != wanted:
        print(f"Setting up {folder.relative_to(CHECKOUT)} ...", file=sys.stderr)
        venv.create(folder, clear=True, symlinks=True, with_pip=True)
        pip_install(folder, *requirements)
        receipt.write_text(wanted)
    return folder / "bin"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]
