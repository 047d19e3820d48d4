"""Readiness, cycles and stalls among things that depend on each other: DAG nodes and tasks alike."""

from collections.abc import Collection, Container, Iterable, Mapping
from graphlib import CycleError, TopologicalSorter

Dependencies = Mapping[str, Collection[str]]


def ready(dependencies: Dependencies, waiting: Iterable[str], done: Container[str]) -> list[str]:
    """Those of `waiting`, in order, whose dependencies are all done."""
    return [node for node in waiting if all(other in done for other in dependencies.get(node, ()))]


def dangling(dependencies: Dependencies) -> list[tuple[str, str]]:
    """Each node with a dependency of it that does not exist."""
    return [
        (node, other)
        for node, others in dependencies.items()
        for other in others
        if other not in dependencies
    ]


def find_cycle(dependencies: Dependencies) -> list[str] | None:
    """One cycle, as a path on which each node depends on the next and the last is the first."""
    try:
        TopologicalSorter(dependencies).prepare()
    except CycleError as error:
        return list(reversed(error.args[1]))
    return None


def blockers(
    dependencies: Dependencies, node: str, blocked: Container[str], done: Container[str]
) -> list[str]:
    """The blocked nodes that keep `node` from ever starting, however indirectly."""
    seen, frontier = {node}, [node]
    found: list[str] = []
    while frontier:
        for other in dependencies.get(frontier.pop(), ()):
            if other not in seen and other not in done:
                seen.add(other)
                (found if other in blocked else frontier).append(other)
    return sorted(found)
