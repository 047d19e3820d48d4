"""Translates a `Confinement` into the arguments of bubblewrap and of Seatbelt."""

from collections.abc import Iterable
from pathlib import Path

from cortexfs.tools.confinement import Confinement, Level

ISOLATION = (
    *("--die-with-parent", "--new-session", "--unshare-user", "--unshare-pid", "--unshare-ipc"),
    *("--cap-drop", "ALL", "--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc"),
)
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
    # /tmp and /run hold the sockets of Docker, D-Bus and ssh-agent, which a read-only mount would not close.
    replaced = [folder.resolve() for folder in map(Path, ("/tmp", "/var/tmp", "/run")) if folder.is_dir()]
    options = [*ISOLATION]
    for folder in replaced:
        options += ["--bind", str(scratch), str(folder)] if folder.name == "tmp" else ["--tmpfs", str(folder)]
    levels: dict[str, Level] = {
        str(path): "readable"
        for path in programs
        if any(folder in path.parents for folder in replaced) and confinement.level(str(path)) is None
    }
    levels |= {path: level for path, level in confinement.levels.items() if Path(path) not in replaced}
    sealed: list[str] = []
    for name, level in _outermost_first(levels):
        path = Path(name)
        if not path.exists() or (level == "protected" and path.is_symlink()):
            continue
        if level != "hidden":
            options += ["--bind" if level == "writable" else "--ro-bind", name, name]
        elif path.is_dir():
            options += ["--tmpfs", name]
            sealed += ["--remount-ro", name]  # A write there fails, where it would otherwise vanish.
        else:
            options += ["--ro-bind", "/dev/null", name]
    return [*options, *sealed]


def seatbelt(confinement: Confinement) -> list[str]:
    """Later rules win. Paths go in as parameters, so that no name can change the profile."""
    rules = [SEATBELT_BASE, *([SEATBELT_NETWORK] if confinement.network else [])]
    parameters: list[str] = []
    for number, (path, level) in enumerate(_outermost_first(confinement.levels)):
        parameters += ["-D", f"P{number}={path}"]
        below, itself = f'(subpath (param "P{number}"))', f'(literal (param "P{number}"))'
        rules.append(f"({'deny' if level == 'hidden' else 'allow'} file-read-data {below})")
        rules.append(f"({'allow' if level == 'writable' else 'deny'} file-write* {below})")
        if level == "writable":
            rules.append(f"(allow network-bind network-outbound {below})")
            rules.append(f"(deny file-write-unlink (require-all {itself} (vnode-type DIRECTORY)))")
    return [SEATBELT, "-p", "\n".join(rules), *parameters]


def _outermost_first(levels: dict[str, Level]) -> list[tuple[str, Level]]:
    return sorted(levels.items(), key=lambda entry: entry[0].count("/"))
