"""Which template a thread goes by, given the name that it was started with."""

from collections.abc import Callable

from msgspec import Struct
from msgspec.structs import replace

from cortexfs.config.definitions import ACTIVE, DEFAULT_TEMPLATE, Agent, Endpoint, Template
from cortexfs.config.library import Library
from cortexfs.config.problems import suggestion
from cortexfs.config.profiles import Profile
from cortexfs.config.settings import Settings
from cortexfs.config.variables import variables_in
from cortexfs.errors import CortexError, NotFoundError
from cortexfs.threads.events import Kind
from cortexfs.threads.prompts import own_prompt
from cortexfs.threads.state import Thread
from cortexfs.threads.transitions import strands

SOLO_STEPS = 50
"""A lone agent takes further steps only when it is woken."""


class Plan(Struct, frozen=True):
    kind: Kind
    template: Template

    @property
    def name(self) -> str | None:
        """The thread's `templateName`."""
        return {"template": self.template.name, "default": DEFAULT_TEMPLATE, "auto": None}[self.kind]

    @property
    def needs_folder(self) -> bool:
        """A lone agent has nobody to share an artifact with, unless its prompt asks for one."""
        entry = self.template.entry
        prompt = own_prompt(self.template.agents[entry.agent], entry.stage)
        return self.kind != "auto" or "artifactPath" in variables_in(prompt)


def plan_for(library: Library, name: str) -> Plan:
    """The template of that name, else the agent alone."""
    if library.has("template", name):
        return Plan("template", library.template(name))
    if name == ACTIVE or library.has("agent", name):
        return Plan("auto", solo(offered_agent(library, name)))
    known = dict.fromkeys([*library.source.names("template"), *library.source.names("agent")])
    hint = suggestion(name, known) or "; `cortexfs template list` shows what there is"
    raise NotFoundError(f'There is no template or agent "{name}"{hint}')


def cast(
    template: Template, settings: Settings, profile_for: Callable[[Agent], Profile]
) -> list[tuple[Agent, Profile]]:
    """All whose models a thread calls: its agents, and the one that summarises for the built-in loop."""
    members = [(agent, profile_for(agent)) for agent in template.agents.values()]
    name = settings.model_roles.get("compaction") if settings.compaction.auto else None
    if name and any(profile.backend == "api" for _, profile in members):
        summariser = Agent("compaction", profile=name, tools=())
        members.append((summariser, profile_for(summariser)))
    return members


def chat_plan(library: Library, agent: str | None) -> Plan:
    """One step in the root session: the `default` template, with the agent that was asked for."""
    if agent is None and library.has("template", DEFAULT_TEMPLATE):
        template = library.template(DEFAULT_TEMPLATE)
        return Plan("default", replace(template, transitions=()))
    alone = solo(offered_agent(library, agent or ACTIVE))
    if library.has("template", DEFAULT_TEMPLATE):
        template = library.template(DEFAULT_TEMPLATE)
        alone = replace(alone, hooks=template.hooks, max_total_cost_usd=template.max_total_cost_usd)
    return Plan("default", alone)


def current_version(library: Library, kind: Kind, earlier: Template) -> Template:
    """Today's version of what a thread has been going by. Unchanged files give the same object."""
    if kind == "template":
        return library.template(earlier.name)
    if kind == "auto" and (agent := library.agent(earlier.name)) != earlier.agents[earlier.name]:
        return solo(agent)
    return earlier


def for_task(template: Template) -> Template:
    """The default template's one step suits a message. A task that waits needs further steps to wake in."""
    if template.name == DEFAULT_TEMPLATE and template.max_total_steps == 1 and not template.transitions:
        return replace(template, max_total_steps=SOLO_STEPS)
    return template


def usable_version(library: Library, thread: Thread, earlier: Template) -> tuple[Template, str | None]:
    """Today's version, or else the earlier one with the reason why the thread cannot take up today's."""
    try:
        today = current_version(library, thread.created.kind, earlier)
    except CortexError as error:
        return earlier, str(error)
    today = for_task(today) if thread.task else today
    fault = None if today is earlier else strands(today, earlier, thread.at)
    return (earlier, fault) if fault else (today, None)


def solo(agent: Agent) -> Template:
    return Template(agent.name, {agent.name: agent}, Endpoint(agent.name, agent.entry_stage), SOLO_STEPS)


def offered_agent(library: Library, name: str) -> Agent:
    agent = library.agent(name)
    if agent.hidden:
        raise CortexError(f'The agent "{name}" is hidden: only a template or a plugin can run it.')
    return agent


def member(library: Library, kind: Kind, template: Template, name: str) -> Agent:
    """An agent to add to a thread: with its template's overrides, if the template has it."""
    if name not in template.agents:
        return offered_agent(library, name)
    if kind == "template" and library.has("template", template.name):
        return library.template(template.name).agents.get(name, template.agents[name])
    return library.agent(name) if library.has("agent", name) else template.agents[name]
