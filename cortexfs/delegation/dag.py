"""A session's plan as a graph of nodes. A node follows its delegation, in the line that ends that."""

from typing import Literal

from msgspec.structs import replace

from cortexfs.delegation import graph
from cortexfs.delegation.events import DelegationEnded
from cortexfs.delegation.outputs import results
from cortexfs.delegation.state import Delegations
from cortexfs.errors import CortexError, NotFoundError
from cortexfs.home.model import Model
from cortexfs.record.events import Event, Stamp
from cortexfs.record.tree import Tree
from cortexfs.text import shorten

NodeStatus = Literal["pending", "running", "blocked", "completed", "failed", "cancelled"]

MAX_NODES = 1000
_RESULT_SHARE = 20_000
_AFTER: dict[str, NodeStatus] = {"completed": "completed", "cancelled": "cancelled"}


class Node(Model, frozen=True):
    id: str
    content: str
    deps: tuple[str, ...] = ()
    assign: str | None = None
    status: NodeStatus = "pending"
    memo: str = ""
    task: str | None = None


class NodesWritten(Event, frozen=True, tag="dag.written"):
    session: str
    nodes: tuple[Node, ...]


class NodePatched(Event, frozen=True, tag="dag.node_patched"):
    session: str
    node: str
    status: NodeStatus | None = None
    memo: str | None = None


class NodeLaunched(Event, frozen=True, tag="dag.node_launched"):
    session: str
    node: str
    task: str


class Dags:
    EVENTS = (NodesWritten, NodePatched, NodeLaunched, DelegationEnded)

    def __init__(self) -> None:
        self.of: dict[str, dict[str, Node]] = {}
        self._launched: dict[str, NodeLaunched] = {}

    def apply(self, event: NodesWritten | NodePatched | NodeLaunched | DelegationEnded, stamp: Stamp) -> None:
        match event:
            case NodesWritten():
                self.of[event.session] = {node.id: node for node in event.nodes}
            case NodePatched():
                node = self.of[event.session][event.node]
                memo = node.memo if event.memo is None else event.memo
                self.of[event.session][node.id] = replace(node, status=event.status or node.status, memo=memo)
            case NodeLaunched():
                nodes, self._launched[event.task] = self.of[event.session], event
                nodes[event.node] = replace(nodes[event.node], status="running", task=event.task)
            case DelegationEnded():
                if launched := self._launched.pop(event.id, None):
                    self._follow(self.of[launched.session], launched.node, event)

    def _follow(self, nodes: dict[str, Node], id: str, ended: DelegationEnded) -> None:
        node = nodes.get(id)
        if node and node.task == ended.id and node.status == "running":
            nodes[id] = replace(
                node, status=_AFTER.get(ended.status, "failed"), memo=ended.error or node.memo
            )


def rewritten(current: dict[str, Node], written: list[Node]) -> tuple[Node, ...]:
    """The new graph, in which nodes that were there keep their progress."""
    dependencies = {node.id: node.deps for node in written}
    if len(written) > MAX_NODES:
        raise CortexError(f"A graph has at most {MAX_NODES} nodes.")
    if len(dependencies) < len(written):
        raise CortexError("Two nodes have the same id.")
    if unknown := graph.dangling(dependencies):
        raise CortexError("The node {} depends on {}, which is not in the graph.".format(*unknown[0]))
    if cycle := graph.find_cycle(dependencies):
        raise CortexError(f"The nodes depend on each other in a cycle: {' -> '.join(cycle)}.")
    earlier = [current.get(node.id, node) for node in written]
    for node, old in zip(written, earlier, strict=True):
        # A second plan often uses the ids of the first, and would be shown as done without having run.
        if old.content != node.content and old.status in ("running", "completed"):
            raise CortexError(
                f"The node {node.id} is {old.status}, so its content cannot change. Give new work a new id."
            )
    return tuple(
        replace(node, status=old.status, memo=old.memo, task=old.task)
        for node, old in zip(written, earlier, strict=True)
    )


def promotable(nodes: dict[str, Node]) -> list[Node]:
    pending = [id for id, node in nodes.items() if node.status == "pending"]
    done = {id for id, node in nodes.items() if node.status == "completed"}
    return [nodes[id] for id in graph.ready({id: nodes[id].deps for id in pending}, pending, done)]


def node_of(tree: Tree, session: str, id: str) -> Node:
    if (node := tree.state(Dags).of.get(session, {}).get(id)) is None:
        raise NotFoundError(f"Your graph has no node {id}. `dagread` shows it.")
    return node


def briefing(tree: Tree, session: str, id: str, prompt: str) -> str:
    """The prompt for a node's task, followed by the results of the nodes that it depends on."""
    node, delegations = node_of(tree, session, id), tree.state(Delegations)
    if node.task and delegations.get(node.task).active:
        raise CortexError(f"The node {id} is being worked on by {node.task}.")
    parts = [prompt]
    for other in (node_of(tree, session, each) for each in node.deps):
        if other.status != "completed":
            raise CortexError(f"The node {id} depends on {other.id}, which is {other.status}.")
        record = delegations.get(other.task) if other.task else None
        ended = record.result(tree) if record else None
        result = (results.output_text(ended) if ended else "") or other.memo
        parts.append(f"Result of {other.id} ({other.content[:200]}):\n{shorten(result, _RESULT_SHARE)}")
        if record and record.worktree and record.worktree.kept:
            parts.append(results.worktree_fate(record.worktree))
    return "\n\n".join(parts)
