"""A template as a graph of steps, with each edge read the way the engine reads it."""

import re
from collections.abc import Iterator
from typing import Literal

from cortexfs.config.definitions import (
    Always,
    Approval,
    Convergence,
    Endpoint,
    OutputContains,
    Template,
    Transition,
)
from cortexfs.config.graph import can_fall_through, distances, matches
from cortexfs.home.model import Shape

END = "(end)"
EdgeKind = Literal["next", "pass", "repeat"]


class Node(Shape, frozen=True):
    id: str
    agent: str
    stage: str | None
    depth: int
    """The number of transitions from the entry."""


class Edge(Shape, frozen=True):
    sources: tuple[str, ...]
    targets: tuple[str, ...]
    """Node ids, or `(end)`."""
    kind: EdgeKind
    label: str
    transition: int | None
    """Its index in the template. Null for the ending that follows when no transition matches."""


class Diagram(Shape, frozen=True):
    template: str
    entry: str
    nodes: tuple[Node, ...]
    edges: tuple[Edge, ...]
    mermaid: str


def draw(template: Template) -> Diagram:
    """The steps that can be reached. Validation warns of the others."""
    reached = distances(template.entry, template.transitions)
    nodes = tuple(Node(str(step), step.agent, step.stage, depth) for step, depth in reached.items())
    edges = [
        edge
        for index, rule in enumerate(template.transitions)
        for sources in _positions(rule, list(reached))
        for edge in _outcomes(index, rule, sources)
    ]
    for node in nodes:
        rules = [
            template.transitions[e.transition]
            for e in edges
            if e.transition is not None and node.id in e.sources
        ]
        if can_fall_through(rules):
            edges.append(Edge((node.id,), (END,), "next", "otherwise" if rules else "", None))
    return Diagram(template.name, str(template.entry), nodes, tuple(edges), _mermaid(nodes, edges))


def _positions(rule: Transition, steps: list[Endpoint]) -> list[tuple[str, ...]]:
    found = [[str(step) for step in steps if matches(source, step)] for source in rule.sources]
    if len(found) == 1:
        return [(step,) for step in found[0]]
    return [tuple(each[0] for each in found)] if all(found) else []


def _outcomes(index: int, rule: Transition, sources: tuple[str, ...]) -> Iterator[Edge]:
    condition, onward = rule.condition, tuple(map(str, rule.targets)) or (END,)
    who = f"{rule.join}: " if len(sources) > 1 else ""
    if isinstance(condition, Always):
        yield Edge(sources, onward, "next", f"{who}done" if who else "", index)
    elif isinstance(condition, Approval):
        yield Edge(sources, onward, "pass", "a person approves", index)
        yield Edge(sources, sources, "repeat", f"refused, up to {_times(condition.max_iterations)}", index)
    elif isinstance(condition, Convergence):
        test = " and ".join(
            filter(None, (condition.marker, condition.command and f"`{condition.command}` passes"))
        )
        stops = condition.on_marker == "stop"
        yield Edge(sources, (END,) if stops else onward, "pass", who + test, index)
        again = onward if stops and rule.targets else sources
        yield Edge(sources, again, "repeat", f"otherwise, up to {_times(condition.max_iterations)}", index)
    else:
        verb = "matches" if isinstance(condition, OutputContains) else "does not match"
        yield Edge(sources, onward, "next", f"{who}{verb} /{condition.pattern}/", index)


def _times(count: int) -> str:
    return "1 time" if count == 1 else f"{count} times"


def _mermaid(nodes: tuple[Node, ...], edges: list[Edge]) -> str:
    ids = {node.id: f"n{number}" for number, node in enumerate(nodes)} | {END: "done"}
    lines = ["flowchart TD", "  start([start]) --> n0", "  done([end])"]
    lines += [f"  {ids[node.id]}[{_quoted(node.id)}]" for node in nodes]
    for edge in edges:
        arrow = ("-.->" if edge.kind == "repeat" else "-->") + (
            f"|{_quoted(edge.label)}|" if edge.label else ""
        )
        sources, targets = (" & ".join(ids[id] for id in side) for side in (edge.sources, edge.targets))
        lines.append(f"  {sources} {arrow} {targets}")
    return "\n".join(lines)


def _quoted(text: str) -> str:
    return '"' + re.sub(r"[^\w :,./\[\]-]", lambda found: f"#{ord(found[0])};", text) + '"'
