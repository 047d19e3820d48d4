"""Agents and templates as the engine runs them: `file:` prompts read, shells expanded, overrides applied.

These values are recorded in the journal, so that resume, replay and fork need no file.
"""

from decimal import Decimal
from typing import Annotated, Literal

from msgspec import Meta

from cortexfs.home.model import Model

ACTIVE = "__active__"
"""As a profile: the run's profile. As an agent: the default agent."""
DEFAULT_AGENT = "main"
DEFAULT_TEMPLATE = "default"

Text = Annotated[str, Meta(min_length=1)]
Count = Annotated[int, Meta(ge=1, le=10**9)]
Milliseconds = Annotated[int, Meta(ge=1, le=10**10, description="Milliseconds.")]
Usd = Annotated[Decimal, Meta(description="US dollars.")]


class PermissionRule(Model, frozen=True):
    tool: Text
    action: Literal["allow", "ask", "deny"]
    pattern: str = "*"


class Stage(Model, frozen=True):
    prompt_template: str
    continues_session: bool = False
    description: str = ""


class Agent(Model, frozen=True):
    name: str
    description: str = ""
    profile: str = ACTIVE
    persist_session: bool = False
    directive: str = ""
    system_prompt: str | None = None
    prompt_template: str = "{{input}}"
    claude_agent: str | None = None
    output_style: str | None = None
    tools: tuple[str, ...] | None = None
    """None means the standard set."""
    plugin_dirs: tuple[str, ...] = ()
    """As written: relative to the Home."""
    entry_stage: str | None = None
    """Where an endpoint without a stage enters. Set whenever there are stages."""
    stages: dict[str, Stage] = {}
    mode: Literal["primary", "subagent", "all"] = "all"
    hidden: bool = False
    visible_to: tuple[str, ...] | None = None
    delegation_group: str | None = None
    permissions: tuple[PermissionRule, ...] = ()


class Endpoint(Model, frozen=True):
    agent: str
    stage: str | None = None

    def __str__(self) -> str:
        return f"{self.agent}:{self.stage}" if self.stage else self.agent


class Always(Model, frozen=True, tag="always"):
    pass


class Convergence(Model, frozen=True, tag="convergence"):
    """Holds when the marker is given and the command, if there is one, exits 0."""

    on_marker: Literal["stop", "advance"]
    """As written, or read from the edge's direction."""
    marker: str | None = None
    command: str | None = None
    timeout: int = 600_000
    """Milliseconds that the command may take."""
    max_iterations: int = 3
    scope: Literal["step", "artifact"] = "step"


class OutputContains(Model, frozen=True, tag="output_contains"):
    pattern: str
    scope: Literal["step", "artifact"] = "step"


class OutputNotContains(Model, frozen=True, tag="output_not_contains"):
    pattern: str
    scope: Literal["step", "artifact"] = "step"


class Approval(Model, frozen=True, tag="approval"):
    """A person decides. A refusal repeats `from` with their note, at most `max_iterations` times."""

    prompt: str = ""
    max_iterations: int = 3


Condition = Always | Convergence | OutputContains | OutputNotContains | Approval


class Transition(Model, frozen=True):
    sources: tuple[Endpoint, ...]
    """`from`. Several endpoints name a group that ran in parallel. No stage matches any stage."""
    targets: tuple[Endpoint, ...]
    """`to`. Several endpoints run in parallel. Empty, written `"to": []`, ends the thread."""
    condition: Condition
    join: Literal["all", "any"] = "all"
    """With several sources: whether the condition must hold for each, or the first that meets it decides."""

    @property
    def edge(self) -> str:
        """The key of this transition in a thread's `iterationCounts`."""
        return "->".join("+".join(map(str, side)) for side in (self.sources, self.targets))


class Hook(Model, frozen=True):
    command: Text
    args: tuple[str, ...] = ()
    timeout: Milliseconds = 30_000


class Hooks(Model, frozen=True):
    on_start: Hook | None = None
    on_transition: Hook | None = None
    on_end: Hook | None = None


class Template(Model, frozen=True):
    name: str
    agents: dict[str, Agent]
    """In order, with this template's overrides applied and `__active__` replaced by the default agent."""
    entry: Endpoint
    max_total_steps: int
    description: str = ""
    transitions: tuple[Transition, ...] = ()
    max_total_cost_usd: Decimal | None = None
    hooks: Hooks = Hooks()
    """Empty when the file says `disableHooks`."""
