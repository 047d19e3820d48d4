"""From a wish to delegate to a `Launch`: the child's profile and its first prompt."""

from msgspec.structs import replace

from cortexfs.config.definitions import ACTIVE, Agent
from cortexfs.config.problems import suggestion
from cortexfs.config.profiles import Profile
from cortexfs.config.settings import Category
from cortexfs.config.variables import dated, now, with_time
from cortexfs.delegation.events import Terms, WorktreeRequest
from cortexfs.delegation.request import Launch
from cortexfs.delegation.state import Delegations
from cortexfs.errors import CortexError, NotFoundError
from cortexfs.record.tree import Tree
from cortexfs.sessions.run import Run
from cortexfs.sessions.state import Sessions


def plan(
    run: Run,
    agent: Agent,
    prompt: str,
    description: str,
    terms: Terms,
    parent: Profile | None,
    *,
    reuse: str | None = None,
    inherit: bool = False,
    call: str | None = None,
) -> Launch:
    """A model's `task` call `inherit`s its own model; other callers prefer the agent's."""
    if not prompt.strip():
        raise CortexError("The prompt is empty. Say what the agent should do.")
    category = _category(run, terms.category)
    time = now()
    directive = "" if reuse else with_time(agent.directive, time)
    text = "\n\n".join(filter(None, (directive, prompt, category.prompt_suffix)))
    profile = (
        run.profile(category.profile) if category.profile else _profile(run, agent, parent, inherit=inherit)
    )
    if reuse and terms.worktree is None:
        terms = replace(terms, worktree=_earlier_worktree(run.tree, reuse))
    title = " ".join(description.split())[:200]
    return Launch(dated(agent, time), profile, text, title, terms, reuse, parent_call=call)


def _earlier_worktree(tree: Tree, child: str) -> WorktreeRequest | None:
    """One that was removed or never made must not move its child into the user's checkout."""
    if (earlier := tree.state(Delegations).latest.get(child)) is None:
        return None
    workspace = tree.state(Sessions).sessions[child].workspace
    possible = earlier.worktree or (workspace and workspace.scope.startswith("git:"))
    return earlier.terms(tree).worktree if possible else None


def _category(run: Run, name: str | None) -> Category:
    categories = run.settings.cortex.categories
    if name and name not in categories:
        hint = suggestion(name, categories) or f". There are: {', '.join(categories) or 'none'}."
        raise NotFoundError(f'There is no category "{name}"{hint}')
    return categories[name] if name else Category()


def _profile(run: Run, agent: Agent, parent: Profile | None, *, inherit: bool) -> Profile:
    profiles = run.config.current.profiles
    own = run.profile(agent.profile) if agent.profile != ACTIVE and agent.profile in profiles else None
    if parent is None:
        return own or run.profile_for(agent)
    # An agent that is tied to another program is that program: the parent's model cannot stand in for it.
    external = own is not None and own.backend not in ("api", parent.backend)
    return parent if inherit and parent.name in profiles and not external else own or parent
