"""Memory pressure, which lowers how many delegations are admitted at once."""

from pathlib import Path

from cortexfs.home.model import Model

GIB = 1 << 30
ELEVATED, CRITICAL = 4, 2

_CGROUPS = Path("/sys/fs/cgroup")


class Memory(Model, frozen=True):
    own: int
    available: int
    total: int


class Pressure(Model, frozen=True):
    limit: int
    reason: str


def classify(memory: Memory) -> Pressure | None:
    """Little is available when it is both a small amount and a small share."""
    for limit, level, own, spare, share in (
        (CRITICAL, "critical", 2 * GIB, GIB, 0.07),
        (ELEVATED, "elevated", GIB, 2 * GIB, 0.15),
    ):
        if memory.own >= own:
            return Pressure(limit, f"{level}: this process uses {memory.own >> 20} MiB")
        if memory.available < min(spare, share * memory.total):
            return Pressure(limit, f"{level}: {memory.available >> 20} MiB of memory is available")
    return None


def measure() -> Memory:
    import psutil

    machine = psutil.virtual_memory()
    membership = Path("/proc/self/cgroup")
    limits = cgroup_limits(_CGROUPS, membership.read_text()) if membership.exists() else []
    return Memory(psutil.Process().memory_info().rss, *min([(machine.available, machine.total), *limits]))


def cgroup_limits(mount: Path, membership: str) -> list[tuple[int, int]]:
    """The bytes available and the limit, for each version 2 control group above us that has a limit."""
    paths = [Path(line.removeprefix("0::/")) for line in membership.splitlines() if line.startswith("0::/")]
    limits = []
    for group in (mount / each for path in paths for each in (path, *path.parents)):
        if (group / "memory.max").exists() and (
            limit := (group / "memory.max").read_text().strip()
        ).isdigit():
            statistics = dict(line.split() for line in (group / "memory.stat").read_text().splitlines())
            used = int((group / "memory.current").read_text()) - int(statistics.get("inactive_file", 0))
            limits.append((int(limit) - used, int(limit)))
    return limits
