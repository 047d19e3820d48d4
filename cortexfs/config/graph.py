"""The shape of a template's graph: which way an edge points, and what can never or wrongly happen."""

import math
from collections import deque
from collections.abc import Iterator, Sequence

from cortexfs.config.definitions import (
    Convergence,
    Endpoint,
    OutputContains,
    OutputNotContains,
    Template,
    Transition,
)
from cortexfs.config.problems import FieldPath


def matches(source: Endpoint, step: Endpoint) -> bool:
    return source.agent == step.agent and source.stage in (None, step.stage)


def leaving(step: Endpoint, transitions: Sequence[Transition]) -> list[Transition]:
    return [edge for edge in transitions if any(matches(source, step) for source in edge.sources)]


def distances(entry: Endpoint, transitions: Sequence[Transition]) -> dict[Endpoint, int]:
    """Every step that can be reached, nearest first, with the number of transitions that lead to it."""
    found = {entry: 0}
    queue = deque([entry])
    while queue:
        step = queue.popleft()
        for target in (target for edge in leaving(step, transitions) for target in edge.targets):
            if target not in found:
                found[target] = found[step] + 1
                queue.append(target)
    return found


def goes_back(edge: Transition, reached: dict[Endpoint, int]) -> bool:
    """Whether the edge returns to its own step, or to one that is nearer the entry."""

    def distance(endpoint: Endpoint) -> float:
        return min((far for step, far in reached.items() if matches(endpoint, step)), default=math.inf)

    def returns(source: Endpoint, target: Endpoint) -> bool:
        if source.agent != target.agent:
            return distance(Endpoint(target.agent)) < distance(Endpoint(source.agent))
        first = next((step for step in reached if matches(source, step)), source)
        return target == first or distance(target) < distance(source)

    return any(returns(source, target) for source in edge.sources for target in edge.targets)


def warnings(template: Template) -> Iterator[tuple[FieldPath, str]]:
    reached = distances(template.entry, template.transitions)
    running = {step.agent for step in reached}
    for index, name in enumerate(template.agents):
        if name not in running:
            yield ("agents", index), f'"{name}" is unreachable: no path from the entry leads to it'
    for index, edge in enumerate(template.transitions):
        at = ("transitions", index)
        missing = [source for source in edge.sources if not any(matches(source, step) for step in reached)]
        if missing:
            yield (*at, "from"), f'"{missing[0]}" is unreachable, so this transition is never taken'
        elif (earlier := _shadowing(template.transitions[:index], edge)) is not None:
            yield at, f"never taken, because transitions[{earlier}] always decides first"
        elif step := _unreviewed_ending(edge, template.transitions):
            judge = " and ".join(map(str, edge.sources))
            advice = f'add an "always" transition from "{step}" back to the review'
            yield (
                at,
                f'the thread can end after "{step}" revises, without another review by {judge}; {advice}',
            )
        elif _passes_in_circles(edge, template.transitions):
            onward = " and ".join(f'"{target}"' for target in edge.targets)
            advice = 'if passing is to end the thread, add "onMarker": "stop"'
            yield at, f"passing leads to {onward} and back here, until a limit is reached; {advice}"


def _always_decides(edge: Transition) -> bool:
    return not isinstance(edge.condition, OutputContains | OutputNotContains)


def _shadowing(earlier: Sequence[Transition], edge: Transition) -> int | None:
    for index, other in enumerate(earlier):
        covered = (any(matches(wide, source) for wide in other.sources) for source in edge.sources)
        if len(other.sources) == len(edge.sources) and _always_decides(other) and all(covered):
            return index
    return None


def _stops(edge: Transition) -> bool:
    return isinstance(edge.condition, Convergence) and edge.condition.on_marker == "stop"


def _passes_in_circles(gate: Transition, transitions: Sequence[Transition]) -> bool:
    """As when a reviewer rejects to a fixer that is further from the entry, which reads as going on."""
    if not isinstance(gate.condition, Convergence) or _stops(gate):
        return False
    ahead = {step for target in gate.targets for step in distances(target, transitions)}
    ways = (leaving(step, transitions) for step in ahead)
    returns = any(matches(source, step) for source in gate.sources for step in ahead)
    return returns and not any(_can_end(edges) or any(map(_stops, edges)) for edges in ways)


def _unreviewed_ending(review: Transition, transitions: Sequence[Transition]) -> Endpoint | None:
    """A step after a rejection at which the thread can end before the reviewer has looked again."""
    if not _stops(review):
        return None
    steps = list(review.targets)
    for step in steps:
        if any(matches(source, step) for source in review.sources):
            continue
        edges = leaving(step, transitions)
        if _can_end(edges):
            return step
        steps.extend(target for edge in edges for target in edge.targets if target not in steps)
    return None


def _can_end(edges: Sequence[Transition]) -> bool:
    tried = next((edges[: index + 1] for index, edge in enumerate(edges) if _always_decides(edge)), edges)
    return can_fall_through(tried) or any(not edge.targets for edge in tried)


def can_fall_through(edges: Sequence[Transition]) -> bool:
    """Whether it can happen that none of the transitions that leave a step matches."""
    conditions = [edge.condition for edge in edges]
    opposites = (
        OutputNotContains(each.pattern, each.scope) for each in conditions if isinstance(each, OutputContains)
    )
    return not any(map(_always_decides, edges)) and not any(each in conditions for each in opposites)
