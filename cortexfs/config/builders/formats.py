"""Agent, template and shell files as people write them. `schemas/` is generated from these types."""

from typing import Annotated, Literal

from msgspec import Meta, field

from cortexfs.config.definitions import Count, Hooks, Milliseconds, PermissionRule, Text, Usd
from cortexfs.home.model import Model

Prompt = Annotated[str, Meta(description="Text, or `file:NAME.md` for a file under prompts/.")]
Tools = Annotated[str | tuple[str, ...], Meta(description="Tool names, as a list or separated by commas.")]
Endpoints = Annotated[
    Text | Annotated[tuple[Text, ...], Meta(max_length=32)],
    Meta(description="`agent` or `agent:stage`. A list names steps that run in parallel."),
]


class StageFile(Model, frozen=True):
    """One kind of step that an agent can take."""

    prompt_template: Prompt
    continues_session: bool = False
    description: str = ""


class Overrides(Model, frozen=True, kw_only=True):
    """The fields of an agent that a template may replace."""

    profile: Text | None = None
    persist_session: bool | None = None
    directive: Prompt | None = None
    system_prompt: Prompt | None = None
    prompt_template: Prompt | None = None
    claude_agent: str | None = None
    output_style: str | None = None
    tools: Tools | None = None
    plugin_dirs: tuple[Text, ...] | None = None


class AgentFile(Overrides, frozen=True, kw_only=True):
    """An agent: its role, prompts and tools. `name` is the file's name without `.json`."""

    name: str
    description: str = ""
    entry_stage: str | None = None
    stages: dict[str, StageFile] = {}
    mode: Literal["primary", "subagent", "all"] = "all"
    hidden: bool = False
    visible_to: tuple[str, ...] | None = None
    delegation_group: str | None = None
    permissions: tuple[PermissionRule, ...] = ()


class AgentRef(Overrides, frozen=True, kw_only=True):
    """An agent with fields replaced for this template only."""

    ref: Text


class ConditionFile(Model, frozen=True):
    """When a transition is taken."""

    type: Literal["always", "convergence", "command", "output_contains", "output_not_contains", "approval"]
    marker: Text | None = None
    command: Text | None = None
    timeout: Milliseconds | None = None
    max_iterations: Annotated[int, Meta(ge=0)] | None = None
    on_marker: Literal["stop", "advance"] | None = None
    pattern: Text | None = None
    scope: Literal["step", "artifact"] | None = None
    prompt: str | None = None


class TransitionFile(Model, frozen=True):
    """After each step, the first transition that matches decides what runs next."""

    sources: Endpoints = field(name="from")
    targets: Endpoints = field(name="to")
    condition: ConditionFile
    join: Literal["all", "any"] | None = None


class GraphFile(Model, frozen=True, kw_only=True):
    """What templates and shells have in common."""

    agents: Annotated[tuple[Text | AgentRef, ...], Meta(min_length=1, max_length=200)]
    entry_agent: Text
    max_total_steps: Count
    name: str | None = None
    description: str = ""
    transitions: Annotated[tuple[TransitionFile, ...], Meta(max_length=500)] = ()
    entry_stage: str | None = None
    max_total_cost_usd: Usd | None = None
    hooks: Hooks = Hooks()
    disable_hooks: bool = False


class ShellFile(GraphFile, frozen=True, kw_only=True):
    """A transition graph with `{param}` and `{param.entryStage}` in place of agents and stages."""

    params: tuple[Text, ...]


class BindingFile(Model, frozen=True):
    """A template that fills in a shell. Each of the shell's parameters is one more field, naming an agent."""

    shell: Text
    name: str | None = None
    description: str | None = None
    max_total_steps: Count | None = None
    max_total_cost_usd: Usd | None = None
    disable_hooks: bool | None = None
