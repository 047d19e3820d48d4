"""From a template's graph, as written or as expanded from a shell, to the template that runs."""

from collections.abc import Callable, Sequence

from msgspec.structs import replace

from cortexfs.config import graph
from cortexfs.config.builders.agents import check_name, override
from cortexfs.config.builders.conditions import build_condition
from cortexfs.config.builders.formats import AgentRef, GraphFile, TransitionFile
from cortexfs.config.definitions import (
    ACTIVE,
    DEFAULT_AGENT,
    Agent,
    Always,
    Endpoint,
    Hooks,
    Template,
    Transition,
)
from cortexfs.config.documents import Document
from cortexfs.config.problems import FieldPath, suggestion
from cortexfs.config.reading import Reading

FindAgent = Callable[[str], Agent | None]
"""Gives None for an agent that has no file, and raises for a broken one."""


def build_template(reading: Reading, document: Document, name: str, find: FindAgent) -> Template:
    file = document.decode(GraphFile)
    check_name(document, file.name, name)
    return assemble(reading, document, name, file, find)


def agent_named(written: str) -> str:
    return DEFAULT_AGENT if written == ACTIVE else written


def no_such_agent(reading: Reading, name: str) -> str:
    return f'there is no agent "{name}"{suggestion(name, reading.source.names("agent"))}'


def assemble(reading: Reading, document: Document, name: str, file: GraphFile, find: FindAgent) -> Template:
    """Resolve and check a graph. Problems are reported at their place in the document."""
    agents = _agents(reading, document, file, find)
    reading.stop_on_errors()
    endpoints = _Endpoints(document, agents)
    entry = endpoints.one(("entryAgent",), file.entry_agent, entering=True)
    if file.entry_stage and entry.agent in agents:
        entry = endpoints.one(("entryStage",), f"{entry.agent}:{file.entry_stage}", entering=True)
    edges = [endpoints.edge(("transitions", index), rule) for index, rule in enumerate(file.transitions)]
    _check_joins(document, entry, edges)
    reached = graph.distances(entry, edges)
    for index, (edge, rule) in enumerate(zip(edges, file.transitions, strict=True)):
        at = ("transitions", index, "condition")
        back = rule.condition.type in ("convergence", "command") and graph.goes_back(edge, reached)
        edges[index] = replace(
            edge, condition=build_condition(rule.condition, at, document.report, goes_back=back)
        )
    reading.stop_on_errors()
    template = Template(
        name=name,
        agents=agents,
        entry=entry,
        max_total_steps=file.max_total_steps,
        description=file.description,
        transitions=tuple(edges),
        max_total_cost_usd=file.max_total_cost_usd,
        hooks=Hooks() if file.disable_hooks else file.hooks,
    )
    for place, message in graph.warnings(template):
        document.report(place, message, "warning")
    return template


def _agents(reading: Reading, document: Document, file: GraphFile, find: FindAgent) -> dict[str, Agent]:
    agents: dict[str, Agent] = {}
    for index, written in enumerate(file.agents):
        at = ("agents", index)
        name = agent_named(written.ref if isinstance(written, AgentRef) else written)
        if name in agents:
            document.report(at, f'"{name}" is listed twice; to give it two roles, copy it under a new name')
        elif (agent := find(name)) is None:
            document.report(at, no_such_agent(reading, name))
        else:
            agents[name] = (
                override(reading, document, at, agent, written) if isinstance(written, AgentRef) else agent
            )
    return agents


class _Endpoints:
    def __init__(self, document: Document, agents: dict[str, Agent]) -> None:
        self._report = document.report
        self._agents = agents

    def edge(self, at: FieldPath, rule: TransitionFile) -> Transition:
        """The transition without its condition, which depends on the whole graph."""
        sources = self._side((*at, "from"), rule.sources, entering=False)
        if not sources:
            self._report((*at, "from"), "must not be empty")
        if rule.join and len(sources) == 1:
            self._report((*at, "join"), 'has no effect unless "from" lists several steps', "warning")
        return Transition(
            sources, self._side((*at, "to"), rule.targets, entering=True), Always(), rule.join or "all"
        )

    def one(self, at: FieldPath, written: str, *, entering: bool) -> Endpoint:
        name, _, stage = map(str.strip, written.partition(":"))
        agent = self._agents.get(name := agent_named(name))
        if agent is None:
            self._report(at, f'"{name}" is not in this template\'s "agents"{suggestion(name, self._agents)}')
            return Endpoint(name)
        if stage and stage not in agent.stages:
            self._report(at, f'the agent "{name}" has no stage "{stage}"{suggestion(stage, agent.stages)}')
        return Endpoint(name, stage or (agent.entry_stage if entering else None))

    def _side(self, at: FieldPath, written: str | tuple[str, ...], *, entering: bool) -> tuple[Endpoint, ...]:
        if isinstance(written, str):
            return (self.one(at, written, entering=entering),)
        side = tuple(self.one((*at, index), text, entering=entering) for index, text in enumerate(written))
        if len({endpoint.agent for endpoint in side}) < len(side):
            self._report(at, "an agent cannot run in parallel with itself; list each agent once")
        return side


def _check_joins(document: Document, entry: Endpoint, edges: list[Transition]) -> None:
    """Parallel steps are left together. A rule for one of them alone would skip its verdict."""
    groups = [edge.targets for edge in edges if len(edge.targets) > 1]
    alone = [entry, *(edge.targets[0] for edge in edges if len(edge.targets) == 1)]
    for index, edge in enumerate(edges):
        at = ("transitions", index, "from")
        if len(edge.sources) > 1 and not any(_joins(edge, group) for group in groups):
            document.report(at, 'these steps never run together; list exactly the steps of one parallel "to"')
        elif len(edge.sources) == 1 and not _among(edge.sources[0], alone):
            for group in [group for group in groups if _among(edge.sources[0], group)][:1]:
                names = ", ".join(f'"{step}"' for step in group)
                document.report(at, f'"{edge.sources[0]}" only runs in parallel; write "from": [{names}]')


def _among(source: Endpoint, steps: Sequence[Endpoint]) -> bool:
    return any(graph.matches(source, step) for step in steps)


def _joins(edge: Transition, group: tuple[Endpoint, ...]) -> bool:
    covered = (any(graph.matches(source, step) for source in edge.sources) for step in group)
    return len(group) == len(edge.sources) and all(covered)
