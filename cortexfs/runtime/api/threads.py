"""Threads: starting, reading and steering them, and what they changed."""

from typing import TYPE_CHECKING, Annotated

from msgspec import Meta

from cortexfs.authoring.diagram import Diagram, draw
from cortexfs.config.definitions import Template
from cortexfs.config.library import Config
from cortexfs.home.model import Model, Shape
from cortexfs.home.paths import Home
from cortexfs.record.kept import KeptValues, recall
from cortexfs.reports import threads as views
from cortexfs.reports.lookup import find, plain
from cortexfs.reports.standing import Presence
from cortexfs.reports.summaries import FOLDS
from cortexfs.runtime.api.runs import Cancelled
from cortexfs.runtime.operations import ById, Nothing, direct, owned
from cortexfs.runtime.orders import Folder, Order, Started, absolute
from cortexfs.runtime.secrets import known_secrets
from cortexfs.sessions.state import Inboxes
from cortexfs.threads.artifact import Versions
from cortexfs.threads.changes import ThreadChanges
from cortexfs.threads.state import Threads
from cortexfs.tools.base import Person

if TYPE_CHECKING:
    from cortexfs.runtime.runs import RunHandle
    from cortexfs.runtime.runtime import Runtime


class RunThread(Order, frozen=True):
    template: Annotated[str, Meta(description="The name of a template, or of one agent.")]
    message: str
    workspace: Folder
    worktree: bool = False

    async def start(self, runtime: "Runtime", person: Person | None = None) -> "RunHandle":
        return await runtime.run_thread(
            self.template,
            self.message,
            workspace=absolute(self.workspace),
            options=self.options,
            worktree=self.worktree,
            person=person,
        )


class AddAgent(Order, frozen=True):
    id: str
    agent: str
    message: str = ""

    async def start(self, runtime: "Runtime", person: Person | None = None) -> "RunHandle":
        return await runtime.add_agent(self.id, self.agent, self.message, options=self.options, person=person)


class Resume(Order, frozen=True):
    id: str

    async def start(self, runtime: "Runtime", person: Person | None = None) -> "RunHandle":
        return await runtime.resume(self.id, options=self.options, person=person)


class Fork(Order, frozen=True):
    id: str
    from_step: Annotated[int, Meta(ge=1)]

    async def start(self, runtime: "Runtime", person: Person | None = None) -> "RunHandle":
        return await runtime.fork_thread(self.id, self.from_step, options=self.options, person=person)


class Listing(Model, frozen=True):
    all: bool = False


class ThreadQuery(Model, frozen=True):
    id: str
    output_limit: Annotated[int, Meta(ge=0, description="Shorten each step's output to this.")] | None = None


class Reply(Model, frozen=True):
    id: str
    text: str
    decides: bool = True
    """If false, the text is only a message, also when a question or an approval has opened meanwhile."""


class Delivered(Shape, frozen=True):
    id: str
    started: Started | None
    """The run that this began, when the thread was waiting without one."""


class Undo(Model, frozen=True):
    id: str
    force: bool = False


class Diff(Shape, frozen=True):
    id: str
    diff: str
    gaps: list[str]
    """A sentence for each way in which the patch is not exactly the thread's changes."""


class Artifact(Shape, frozen=True):
    id: str
    artifact: str


class ThreadInGraph(Shape, frozen=True):
    thread: views.ThreadView
    graph: Diagram


class Changed(Shape, frozen=True):
    id: str
    paths: list[str]


class Undone(Changed, frozen=True):
    gaps: list[str]
    """A sentence for each change that could not be taken back."""
    ignored: list[str]
    """Ignored files that are no longer as they were, and stay so."""
    set_aside: str | None
    """The folder with the files that were removed or replaced."""


class AgentChoice(Shape, frozen=True):
    name: str
    description: str
    profile: str
    mode: str
    stages: list[str]


class TemplateChoice(Shape, frozen=True):
    name: str
    description: str
    agents: list[str]
    max_total_steps: int


@owned("POST", "/v1/threads", server=True)
async def run_thread(runtime: "Runtime", request: RunThread) -> Started:
    """Start a thread."""
    return Started.of(await request.start(runtime))


@owned("POST", "/v1/threads/{id}/agents", server=True)
async def add_agent(runtime: "Runtime", request: AddAgent) -> Started:
    """Give a finished or waiting thread one more step."""
    return Started.of(await request.start(runtime))


@owned("POST", "/v1/threads/{id}/resume")
async def resume_thread(runtime: "Runtime", request: Resume) -> Started:
    """Go on with a thread from the step at which it stopped."""
    return Started.of(await request.start(runtime))


@owned("POST", "/v1/threads/{id}/fork", server=True)
async def fork_thread(runtime: "Runtime", request: Fork) -> Started:
    """Start a new thread from the state that this one had before a step."""
    return Started.of(await request.start(runtime))


@owned("POST", "/v1/threads/{id}/cancel")
async def cancel_thread(runtime: "Runtime", request: ById) -> Cancelled:
    """Cancel a thread with all that it started."""
    await runtime.cancel(request.id)
    return Cancelled(request.id)


@owned("POST", "/v1/threads/{id}/reply")
async def reply_to_thread(runtime: "Runtime", request: Reply) -> Delivered:
    """Leave a message for a thread, or decide the approval that it waits for."""
    handle = await runtime.reply(request.id, request.text, decides=request.decides)
    return Delivered(request.id, Started.of(handle) if handle else None)


@owned("POST", "/v1/threads/{id}/undo")
async def undo_thread(runtime: "Runtime", request: Undo) -> Undone:
    """Take back what a thread changed in its workspace."""
    with runtime.holding(request.id) as tree:
        changes = ThreadChanges(runtime.home, tree.secrets)
        done, aside = await changes.undo(tree, plain(request.id), force=request.force)
    return Undone(request.id, done.paths, done.gaps, done.ignored, str(aside) if aside else None)


@owned("POST", "/v1/threads/{id}/land")
async def land_thread(runtime: "Runtime", request: ById) -> Changed:
    """Merge a thread's worktree into the checkout that it was made from."""
    with runtime.holding(request.id) as tree:
        changes = ThreadChanges(runtime.home, tree.secrets)
        paths = await changes.land(tree, plain(request.id), runtime.engine.require_workspace)
    return Changed(request.id, paths)


@direct("GET", "/v1/threads")
def list_threads(home: Home, request: Listing) -> list[views.ThreadRow]:
    """List recent threads, newest first."""
    return views.list_threads(home, request.all)


@direct("GET", "/v1/threads/{id}")
def thread_status(home: Home, request: ThreadQuery) -> views.ThreadView:
    """Read a thread's record and steps."""
    return views.thread_status(home, request.id, request.output_limit)


@direct("GET", "/v1/threads/{id}/diff")
async def thread_diff(home: Home, request: ById) -> Diff:
    """Read what a thread changed in its workspace, as a patch."""
    changes = ThreadChanges(home, known_secrets(Config(home)))
    return Diff(request.id, *await changes.diff(find(home, request.id), plain(request.id)))


@direct("GET", "/v1/threads/{id}/artifact")
def thread_artifact(home: Home, request: ById) -> Artifact:
    """Read a thread's artifact as its latest step left it, also after the thread's folder is gone."""
    tree = find(home, request.id, KeptValues, Threads)
    return Artifact(request.id, Versions(tree).text(tree.state(Threads)[plain(request.id)].artifact))


@direct("GET", "/v1/threads/{id}/graph")
def thread_graph(home: Home, request: ThreadQuery) -> ThreadInGraph:
    """Read a thread together with the steps and edges of the template that it goes by."""
    presence, tree = Presence.of(home), find(home, request.id, *FOLDS, Inboxes, KeptValues)
    thread = tree.state(Threads)[plain(request.id)]
    view = views.thread_view(tree, thread, presence, f"{home.root}/", request.output_limit)
    return ThreadInGraph(view, draw(recall(tree, thread.definition, Template)))


@direct("GET", "/v1/agents")
def list_agents(home: Home, request: Nothing) -> list[AgentChoice]:
    """List the agents that can be run."""
    return [
        AgentChoice(agent.name, agent.description, agent.profile, agent.mode, list(agent.stages))
        for agent in Config(home).current.agents.values()
        if not agent.hidden
    ]


@direct("GET", "/v1/templates")
def list_templates(home: Home, request: Nothing) -> list[TemplateChoice]:
    """List the templates that can be run."""
    return [
        TemplateChoice(each.name, each.description, list(each.agents), each.max_total_steps)
        for each in Config(home).current.templates.values()
    ]
