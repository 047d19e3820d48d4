"""The model's tools for delegating: `task`, `task_output`, `task_list` and `task_cancel`."""

import asyncio
from collections.abc import Sequence
from typing import Annotated, Any, Literal

from msgspec import Meta

from cortexfs.config.definitions import Agent
from cortexfs.config.library import Library
from cortexfs.delegation import dag, endings, planning, targets
from cortexfs.delegation.events import OutputContract, Terms, WorktreeRequest
from cortexfs.delegation.execution import Execution
from cortexfs.delegation.launch import Launcher
from cortexfs.delegation.outputs import results
from cortexfs.delegation.outputs.progress import OUTPUT_LIMIT
from cortexfs.delegation.state import Delegation, Delegations
from cortexfs.record.tree import Tree
from cortexfs.sessions.assignment import Assignment
from cortexfs.tools.base import Arguments, NoArguments, Question, Tool, ToolContext, ToolError, ToolResult

_NOTICE_FOLLOWS = "A notice will tell you when it ends."
_LISTED = 100
_OFFERS_KEPT = 100
_RESULT_LIMIT = OUTPUT_LIMIT + 2000

_TASK = """Give a bounded piece of work to another agent, in a session of its own. It sees only your prompt, \
so say all that it needs and what to report. Make several calls in one reply to run them at once. \
A foreground call returns the result; one that takes too long goes on in the background. \
A background call returns an id, and a notice reaches you when the task ends: do not poll, just end your turn.

Agents for `subagent_type`:
"""


class TaskArguments(Arguments, frozen=True):
    description: Annotated[str, Meta(description="A title of a few words.")]
    prompt: str
    subagent_type: str
    background: bool = False
    session_id: Annotated[str | None, Meta(description="Continue an idle child of yours.")] = None
    category: str | None = None
    dag_node_id: str | None = None
    output: OutputContract | None = None
    worktree: Annotated[WorktreeRequest | None, Meta(description="Work on a Git branch of its own.")] = None


class OutputArguments(Arguments, frozen=True):
    task_id: str
    mode: Literal["full", "progress", "tail", "summary"] = "full"
    block: Annotated[bool, Meta(description="Wait for the end. Only with the mode `full`.")] = False
    timeout: Annotated[float, Meta(ge=0, description="Seconds to wait.")] | None = None

    def __post_init__(self) -> None:
        if self.block and self.mode != "full":
            raise ValueError("`block` goes only with the mode `full`")


class CancelArguments(Arguments, frozen=True):
    task_id: str | None = None
    all: bool = False


def delegates(assignment: Assignment) -> bool:
    """Whether the agent's `tools` grant delegation. With no such field they do."""
    tools = assignment.agent.tools
    return tools is None or "Agent" in tools or "task" in tools


class TaskTools:
    def __init__(self, launcher: Launcher) -> None:
        self._launcher = launcher
        self._library: Library | None = None
        self._offers: dict[tuple[object, ...], tuple[dict[str, Agent], Tool[TaskArguments]]] = {}
        self._fixed: tuple[Tool[Any], ...] = (
            Tool(
                "task_output",
                "Read a task's result (`full`), or look at a running one (the other modes).",
                OutputArguments,
                self._output,
                read_only=True,
                limit=_RESULT_LIMIT,
            ),
            Tool("task_list", "List your tasks.", NoArguments, self._list, read_only=True),
            Tool(
                "task_cancel",
                "Cancel one task of yours, or `all`.",
                CancelArguments,
                self._cancel,
                read_only=True,
            ),
        )

    def equip(self, assignment: Assignment) -> Sequence[Tool[Any]]:
        if not delegates(assignment) or not (
            assignment.role == "primary" or assignment.agent.delegation_group
        ):
            return ()
        return self._offer(assignment)[1], *self._fixed

    def targets(self, assignment: Assignment) -> dict[str, Agent]:
        return self._offer(assignment)[0]

    def start(self, parent: Assignment, arguments: TaskArguments, call: str | None = None) -> Execution:
        run, node = parent.run, arguments.dag_node_id
        agent = targets.pick(self.targets(parent), arguments.subagent_type)
        prompt = dag.briefing(run.tree, parent.session, node, arguments.prompt) if node else arguments.prompt
        terms = Terms(
            output=arguments.output or OutputContract(),
            category=arguments.category,
            dag_node=node,
            worktree=arguments.worktree,
            timeout=run.settings.cortex.task_timeout_seconds,
        )
        launch = planning.plan(
            run,
            agent,
            prompt,
            arguments.description,
            terms,
            parent.profile,
            reuse=arguments.session_id,
            inherit=True,
            call=call,
        )
        linked = (lambda task, _: [dag.NodeLaunched(parent.session, node, task)]) if node else None
        return self._launcher.launch_below(parent, launch, linked)

    def _offer(self, assignment: Assignment) -> tuple[dict[str, Agent], Tool[TaskArguments]]:
        """The agents that this caller may launch, and the `task` tool that lists exactly those."""
        library, caller, site = assignment.run.config.current, assignment.agent, assignment.site
        if library is not self._library:
            self._library, self._offers = library, {}
        who = (caller.name, caller.delegation_group, caller.permissions, assignment.role)
        key = (*who, site.workspace, assignment.run.id)
        if key not in self._offers:
            if len(self._offers) > _OFFERS_KEPT:
                self._offers.clear()
            allowed = targets.launchable(library, caller, assignment.role, site)
            text = _TASK + _listing(allowed, assignment)
            tool = Tool("task", text, TaskArguments, self._task, read_only=True, limit=_RESULT_LIMIT)
            self._offers[key] = allowed, tool
        return self._offers[key]

    async def confirm(self, name: str, context: ToolContext) -> None:
        """Refuse an agent that the caller may not launch, and ask about one that an `ask` rule names."""
        targets.pick(self.targets(self._launcher.caller(context)), name)
        rule, gate = targets.rule_on(context.gate.rules, name), context.gate
        if (
            rule
            and rule.action == "ask"
            and rule.pattern != "*"
            and gate.config.current.settings.control_profile != "full_access"
        ):
            answer = await gate.ask(Question("permission", f"{gate.agent.name} wants to delegate to {name}"))
            if not answer.allow:
                raise ToolError(f"Permission denied. A rule asks before {name} is launched. {answer.text}")

    async def _task(self, arguments: TaskArguments, context: ToolContext) -> ToolResult | str:
        await self.confirm(arguments.subagent_type, context)
        parent = self._launcher.caller(context)
        execution = self.start(parent, arguments, context.call_id)
        if not arguments.background:
            return await self._await(parent, execution, None)
        await asyncio.sleep(0)  # The launches of one reply share a barrier.
        await parent.run.tree.sync()
        return f"{results.heading(execution.record)}\nIt runs in the background. {_NOTICE_FOLLOWS}"

    async def _output(self, arguments: OutputArguments, context: ToolContext) -> ToolResult | str:
        parent = self._launcher.caller(context)
        tree = parent.run.tree
        record = _own(tree, parent.session, arguments.task_id)
        if arguments.mode != "full":
            return results.snapshot(tree, record, arguments.mode)
        if ended := record.result(tree):
            await self._launcher.tidied(tree, record)
            return ToolResult(results.full(record, ended), events=endings.acknowledgement(record))
        if arguments.block and (execution := self._launcher.alive.get(record.id)):
            return await self._await(parent, execution, arguments.timeout)
        return f"{results.snapshot(tree, record, 'progress')}\nIt has no result yet. {_NOTICE_FOLLOWS}"

    async def _await(
        self, parent: Assignment, execution: Execution, seconds: float | None
    ) -> ToolResult | str:
        """The result is recorded together with its acknowledgement, so it needs no notice."""
        longest, record = parent.run.settings.cortex.foreground_wait_seconds, execution.record
        async with parent.seat.vacated():
            ended = await execution.await_as_parent(longest if seconds is None else min(seconds, longest))
        if ended is None:
            return f"{results.heading(record)}\nIt goes on in the background. {_NOTICE_FOLLOWS}"
        await self._launcher.tidied(parent.run.tree, record)
        return ToolResult(
            results.full(record, ended), ended.status != "completed", events=endings.acknowledgement(record)
        )

    async def _list(self, arguments: NoArguments, context: ToolContext) -> str:
        records = _visible(context.log.tree, context.log.session)
        shown = sorted(records, key=lambda record: (not record.active, -record.stamp.offset))[:_LISTED]
        more = [f"… and {len(records) - len(shown)} more."] if len(records) > len(shown) else []
        return "\n".join([*map(results.heading, shown), *more]) or "You have no tasks."

    async def _cancel(self, arguments: CancelArguments, context: ToolContext) -> str:
        tree, session = context.log.tree, context.log.session
        if arguments.all == bool(arguments.task_id):
            raise ToolError("Give either `task_id` or `all`.")
        if arguments.task_id:
            records = [_own(tree, session, arguments.task_id)]
        else:
            records = [record for record in _visible(tree, session) if record.active]
        await self._launcher.cancel(tree, *(record.id for record in records), by_parent=True)
        for record in records:
            await self._launcher.tidied(tree, record)
        return "\n".join(map(results.standing, records)) or "You have no running tasks."


def _listing(agents: dict[str, Agent], assignment: Assignment) -> str:
    lines = [f"- {name}: {' '.join(agent.description.split())[:300]}" for name, agent in agents.items()]
    if categories := assignment.run.settings.cortex.categories:
        lines += [
            "",
            "Values for `category`:",
            *(f"- {name}: {each.description}" for name, each in categories.items()),
        ]
    return "\n".join(lines)


def _visible(tree: Tree, session: str) -> list[Delegation]:
    return [
        record for record in tree.state(Delegations).by_parent.get(session, ()) if record.terms(tree).visible
    ]


def _own(tree: Tree, session: str, id: str) -> Delegation:
    record = tree.state(Delegations).all.get(id)
    if record is None or record.created.parent != session or not record.terms(tree).visible:
        raise ToolError(f"You have no task {id}. `task_list` shows yours.")
    return record
