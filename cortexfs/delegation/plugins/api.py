"""What a plugin's code sees: the `Plugin` that its `setup` fills in, and the `TaskHost`."""

import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, Literal

from cortexfs.config.definitions import Agent
from cortexfs.delegation import planning, targets
from cortexfs.delegation.events import OutputContract, PluginOwner, Status, Terms
from cortexfs.delegation.launch import Launcher
from cortexfs.delegation.plugins.files import PluginFiles
from cortexfs.delegation.state import Delegation, Delegations
from cortexfs.errors import ConflictError, CortexError, NotFoundError
from cortexfs.home.model import Shape
from cortexfs.record.live import LiveTree
from cortexfs.sessions.state import Sessions
from cortexfs.workspaces.refs import HOME_SCOPE

ToolFunction = Callable[[dict[str, Any], "TaskHost"], Awaitable[str]]
Observer = Callable[["PluginTask", "TaskHost"], Awaitable[None]]


class PluginTask(Shape, frozen=True):
    id: str
    session_id: str
    status: Status
    owner: PluginOwner
    output: Any
    error: str | None


@dataclass(frozen=True)
class PluginTool:
    name: str
    description: str
    schema: dict[str, Any]
    function: ToolFunction
    internal: bool


@dataclass(eq=False)
class Plugin:
    files: PluginFiles
    agents: dict[str, Agent]
    """Its private agents, from this generation."""
    tools: list[PluginTool] = field(default_factory=list)
    observers: list[Observer] = field(default_factory=list)

    def tool(
        self, name: str, description: str, schema: dict[str, Any] | None = None, *, internal: bool = False
    ) -> Callable[[ToolFunction], ToolFunction]:
        """A tool for agents with the plugin in `pluginDirs` or, if `internal`, for its own tasks."""
        if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name):
            raise CortexError(f"{name!r} cannot name a tool: use up to 64 letters, digits, _ and -.")
        shown = {"type": "object", "properties": {}, **(schema or {})}

        def register(function: ToolFunction) -> ToolFunction:
            self.tools.append(PluginTool(name, description, shown, function, internal))
            return function

        return register

    def on(self, event: Literal["cortex.task.after"]) -> Callable[[Observer], Observer]:
        if event != "cortex.task.after":
            raise CortexError(f"There is no event {event}. The one event is cortex.task.after.")

        def register(function: Observer) -> Observer:
            self.observers.append(function)
            return function

        return register


@dataclass(frozen=True)
class TaskHost:
    """Acts for one plugin, from one session. Its tasks are ordinary delegations of that session."""

    plugin: Plugin
    launcher: Launcher
    tree: LiveTree
    session: str

    async def start(
        self,
        agent: str,
        prompt: str,
        *,
        description: str = "",
        correlation_id: str | None = None,
        schema: dict[str, Any] | None = None,
        max_repair_turns: int = 1,
        max_output_tokens: int | None = None,
        max_cost: Decimal | float | None = None,
        notify: bool = False,
    ) -> PluginTask:
        """Launch an agent on the approved list and return at once. A `schema` makes its output structured."""
        files, parent = self.plugin.files, self.launcher.driver.assignment(self.session)
        if agent not in files.manifest.permissions.delegate:
            raise CortexError(
                f'The plugin {files.id} may not launch "{agent}": it is not in its `task.delegate`.'
            )
        if parent is None or parent.run.stop:
            raise ConflictError(f"{self.session} is not at work, so no task can start below it now.")
        run, workspace = parent.run, self.tree.state(Sessions).sessions[self.session].workspace
        terms = Terms(
            output=OutputContract("structured" if schema else "final_response", schema, max_repair_turns),
            notify=notify,
            visible=notify,
            max_output_tokens=max_output_tokens,
            max_cost=None if max_cost is None else Decimal(str(max_cost)),
            timeout=run.settings.cortex.task_timeout_seconds,
            plugin=PluginOwner(
                files.id, files.generation, workspace.scope if workspace else HOME_SCOPE, correlation_id
            ),
        )
        target = self.plugin.agents.get(agent) or targets.target_for_user(run.config.current, None, agent)
        launch = planning.plan(run, target, prompt, description or agent, terms, parent.profile)
        execution = self.launcher.launch_below(parent, launch)
        await self.tree.sync()
        return self.get(execution.id)

    def get(self, id: str) -> PluginTask:
        if task := self._owned(self.tree.state(Delegations).all.get(id)):
            return task
        raise NotFoundError(f"The plugin {self.plugin.files.id} has no task {id} here.")

    def current(self) -> PluginTask | None:
        """The plugin's task that this session is carrying out, from its durable record."""
        return self._owned(self.tree.state(Delegations).latest.get(self.session))

    async def cancel(self, id: str) -> bool:
        return await self.launcher.cancel(self.tree, self.get(id).id, by_parent=True)

    def _owned(self, record: Delegation | None) -> PluginTask | None:
        owner = record.terms(self.tree).plugin if record else None
        if record is None or owner is None or owner.plugin != self.plugin.files.id:
            return None
        ended = record.result(self.tree)
        return PluginTask(
            record.id,
            record.created.session,
            record.status,
            owner,
            ended.output if ended else None,
            record.error,
        )
