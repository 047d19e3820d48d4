"""Translates a `Confinement` into the arguments of bubblewrap and of Seatbelt."""

import os
from collections.abc import Iterable
from pathlib import Path

from cortexfs.tools.safety.confinement import Confinement, Level

ISOLATION = (
    *("--die-with-parent", "--new-session", "--unshare-user", "--unshare-pid", "--unshare-ipc"),
    *("--cap-drop", "ALL", "--ro-bind", "/", "/"),
)
TEMPORARY = ("/tmp", "/var/tmp")
SEATBELT = "/usr/bin/sandbox-exec"
SEATBELT_BASE = """(version 1)
(deny default)
(allow process-exec process-fork sysctl-read file-read* pseudo-tty)
(allow ipc-posix-sem ipc-posix-shm user-preference-read)
(allow signal process-info* (target same-sandbox))
(allow file-write-data file-ioctl (regex #"^/dev/(null|zero|tty|ptmx|dtracehelper|ttys[0-9]+|fd/[0-9]+)$"))
(allow mach-lookup (global-name-prefix "com.apple.system.opendirectoryd.")
  (global-name "com.apple.system.logger")
  (global-name "com.apple.system.notification_center") (global-name "com.apple.bsd.dirhelper"))
(allow network-bind network-inbound (local ip "localhost:*"))
(allow network-outbound (remote ip "localhost:*"))"""
SEATBELT_NETWORK = """(allow network-outbound (remote ip) (literal "/private/var/run/mDNSResponder"))
(allow system-socket)
(allow mach-lookup (global-name-prefix "com.apple.SystemConfiguration.")
  (global-name "com.apple.trustd.agent")
  (global-name "com.apple.networkd") (global-name "com.apple.ocspd"))"""


def bubblewrap(confinement: Confinement, scratch: Path, programs: Iterable[Path]) -> list[str]:
    """Later mounts cover earlier ones, and a folder sorts before what is in it."""
    # /tmp and /run hold the sockets of Docker, D-Bus and ssh-agent, which a read-only mount would not close.
    replaced = [folder.resolve() for folder in map(Path, (*TEMPORARY, "/run")) if folder.is_dir()]
    mounts = {"/dev": ["--dev"], "/proc": ["--proc"]}
    mounts |= {
        str(folder): ["--bind", str(scratch)] if folder.name == "tmp" else ["--tmpfs"] for folder in replaced
    }
    levels: dict[str, Level] = {
        str(path): "readable"
        for path in programs
        if any(folder in path.parents for folder in replaced) and confinement.level(str(path)) is None
    }
    sealed: list[str] = []
    for name, level in (levels | confinement.levels).items():
        path = Path(name)
        if not os.path.exists(path) or (level == "protected" and path.is_symlink()):
            continue
        if level != "hidden":
            mounts[name] = ["--bind" if level == "writable" else "--ro-bind", name]
        elif path.is_dir():
            mounts[name] = ["--tmpfs"]
            sealed += ["--remount-ro", name]  # A write there fails, where it would otherwise vanish.
        else:
            mounts[name] = ["--ro-bind", "/dev/null"]
    if shared := _shared_git_folder(confinement):
        mounts = _with_room_for_locks(shared) | {
            name: mount for name, mount in mounts.items() if name != str(shared)
        }
        sealed += [] if (shared / "lfs").exists() else ["--remount-ro", str(shared / "lfs")]
    return [*ISOLATION, *(word for name in sorted(mounts) for word in (*mounts[name], name)), *sealed]


def _shared_git_folder(confinement: Confinement) -> Path | None:
    """A worktree's Git must create `packed-refs.lock` there to finish a cherry-pick, revert or rebase."""
    repository = confinement.repository
    if repository is None or confinement.levels.get(str(repository.private)) != "writable":
        return None
    return repository.common if confinement.levels.get(str(repository.common)) == "readable" else None


def _with_room_for_locks(shared: Path) -> dict[str, list[str]]:
    """The folder's entries, read-only, in a private folder that takes new names."""
    # Large files must not seem to be stored where they would vanish.
    mounts = {str(shared): ["--tmpfs"], str(shared / "lfs"): ["--tmpfs"]}
    # Nor must refs: having packed them into a new file here, Git would delete the real ones.
    mounts[str(shared / "packed-refs")] = ["--dev-bind", "/dev/null"]
    for path in shared.iterdir():
        if path.suffix != ".lock":
            mounts[str(path)] = ["--ro-bind-try", str(path)]
    return mounts


def seatbelt(confinement: Confinement) -> list[str]:
    """Later rules win. Paths go in as parameters, so that no name can change the profile."""
    rules = [SEATBELT_BASE, *([SEATBELT_NETWORK] if confinement.network else [])]
    parameters: list[str] = []
    for number, (path, level) in enumerate(sorted(confinement.levels.items())):
        parameters += ["-D", f"P{number}={path}"]
        below, itself = f'(subpath (param "P{number}"))', f'(literal (param "P{number}"))'
        rules.append(f"({'deny' if level == 'hidden' else 'allow'} file-read-data {below})")
        rules.append(f"({'allow' if level == 'writable' else 'deny'} file-write* {below})")
        if level == "writable":
            rules.append(f"(allow network-bind network-outbound {below})")
            rules.append(f"(deny file-write-unlink (require-all {itself} (vnode-type DIRECTORY)))")
    if shared := _shared_git_folder(confinement):
        parameters += ["-D", f"LOCK={shared / 'packed-refs.lock'}"]
        rules.append('(allow file-write* (literal (param "LOCK")))')
    return [SEATBELT, "-p", "\n".join(rules), *parameters]
