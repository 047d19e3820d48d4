"""The model's tools for its graph, and the promotion of nodes whose dependencies are complete."""

from collections.abc import Sequence
from typing import Annotated, Any

from msgspec import Meta

from cortexfs.delegation import dag
from cortexfs.delegation.execution import Execution
from cortexfs.delegation.launch import Launcher
from cortexfs.delegation.task_tools import TaskArguments, TaskTools, delegates
from cortexfs.errors import CortexError, RecordingError
from cortexfs.sessions import inbox
from cortexfs.sessions.assignment import Assignment
from cortexfs.tools.base import Arguments, NoArguments, Tool, ToolContext

_WRITE = (
    "Write your plan as a graph, whole; nodes that exist keep their progress. A node starts once its `deps` "
    "are completed. With `assign` it is launched as a background task, with their results; else it is yours."
)


class WrittenNode(Arguments, frozen=True):
    id: Annotated[str, Meta(min_length=1)]
    content: Annotated[str, Meta(min_length=1)]
    deps: tuple[str, ...] = ()
    assign: Annotated[str | None, Meta(description="An agent that `task` lists.")] = None


class WriteArguments(Arguments, frozen=True):
    nodes: list[WrittenNode]


class Patch(Arguments, frozen=True):
    id: str
    status: dag.NodeStatus | None = None
    memo: str | None = None


class PatchArguments(Arguments, frozen=True):
    nodes: list[Patch]


class DagTools:
    def __init__(self, launcher: Launcher, tasks: TaskTools) -> None:
        self._launcher = launcher
        self._tasks = tasks
        launcher.observers.append(self._ended)
        patch = "Set nodes' status or memo. `pending` makes a failed node run again."
        self._tools: tuple[Tool[Any], ...] = (
            Tool("dagread", "Show your graph.", NoArguments, self._read, read_only=True),
            Tool("dagwrite", _WRITE, WriteArguments, self._write, read_only=True),
            Tool("dagpatch", patch, PatchArguments, self._patch, read_only=True),
        )

    def equip(self, assignment: Assignment) -> Sequence[Tool[Any]]:
        if assignment.role != "primary" or not delegates(assignment):
            return ()
        # A crash may have come between a node's end and the launch of the next.
        self._promote(assignment)
        return self._tools

    async def _read(self, arguments: NoArguments, context: ToolContext) -> str:
        nodes = context.log.tree.state(dag.Dags).of.get(context.log.session, {})
        return "\n".join(map(_shown, nodes.values())) or "You have no graph."

    async def _write(self, arguments: WriteArguments, context: ToolContext) -> str:
        for name in dict.fromkeys(node.assign for node in arguments.nodes if node.assign):
            await self._tasks.confirm(name, context)
        owner, tree = self._launcher.caller(context), context.log.tree
        written = [dag.Node(node.id, node.content, node.deps, node.assign) for node in arguments.nodes]
        current = tree.state(dag.Dags).of.get(owner.session, {})
        tree.commit(dag.NodesWritten(owner.session, dag.rewritten(current, written)))
        self._promote(owner)
        return await self._read(NoArguments(), context)

    async def _patch(self, arguments: PatchArguments, context: ToolContext) -> str:
        owner, tree = self._launcher.caller(context), context.log.tree
        nodes = [dag.node_of(tree, owner.session, patch.id) for patch in arguments.nodes]
        tree.commit(
            *(dag.NodePatched(owner.session, each.id, each.status, each.memo) for each in arguments.nodes)
        )
        # A node that is declared to be anything but running has no use for its task.
        pairs = zip(nodes, arguments.nodes, strict=True)
        stale = [node.task for node, patch in pairs if node.task and patch.status not in (None, "running")]
        await self._launcher.cancel(tree, *stale, by_parent=True)
        self._promote(owner)
        return await self._read(NoArguments(), context)

    async def _ended(self, execution: Execution) -> None:
        owner = self._launcher.driver.assignment(execution.parent)
        if execution.terms.dag_node and owner and not owner.run.stop:
            self._promote(owner)

    def _promote(self, owner: Assignment) -> None:
        tree, session = owner.run.tree, owner.session
        nodes = tree.state(dag.Dags).of.get(session)
        for node in dag.promotable(nodes) if nodes else ():
            if node.assign is None:
                tree.commit(dag.NodePatched(session, node.id, "running"))
                continue
            arguments = TaskArguments(node.content[:80], node.content, node.assign, True, dag_node_id=node.id)
            try:
                self._tasks.start(owner, arguments)
            except RecordingError:
                raise
            except CortexError as error:
                told = inbox.deliver(
                    tree, session, "steer", f"The node {node.id} could not be launched: {error}"
                )
                tree.commit(dag.NodePatched(session, node.id, "blocked", str(error)), *told)


def _shown(node: dag.Node) -> str:
    facts = {"after": ", ".join(node.deps), "agent": node.assign, "task": node.task, "memo": node.memo}
    details = "; ".join(f"{name}: {value}" for name, value in facts.items() if value)
    return f"- {node.id} [{node.status}] {node.content[:200]}" + (f" ({details})" if details else "")
