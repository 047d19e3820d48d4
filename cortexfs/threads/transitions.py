"""The next move of a thread, as a pure function of its template and of what its last steps said.

A thread's position is a set of endpoints. One step runs at each; together they are a round.
"""

from collections.abc import Mapping, Sequence
from decimal import Decimal

from msgspec import Struct

from cortexfs.config import graph, patterns
from cortexfs.config.definitions import (
    Always,
    Approval,
    Condition,
    Convergence,
    Endpoint,
    OutputContains,
    Template,
    Transition,
)
from cortexfs.errors import Exit
from cortexfs.threads.contribution import Contribution
from cortexfs.threads.events import Check, Decision, Ending, Move


class Evidence(Struct, frozen=True):
    """A round's finished steps, and what was found out about them since."""

    at: tuple[Endpoint, ...]
    results: Sequence[Contribution]
    checks: Mapping[str, Check] = {}
    """By command."""
    decision: Decision | None = None
    outdated: bool = False
    """A step that was added by hand may have changed the work since."""


class Progress(Struct, frozen=True):
    steps: int = 0
    spent: Decimal = Decimal(0)
    counts: Mapping[str, int] = {}
    """Repeats so far, by edge."""
    approved: bool | None = None
    """The latest verdict, if there was one."""


class RunCommand(Struct, frozen=True):
    """The decision needs this command's exit code."""

    command: str
    timeout_ms: int


class AskPerson(Struct, frozen=True):
    """The decision needs a person's approval."""

    prompt: str


Next = Move | Ending | RunCommand | AskPerson


def decide(template: Template, evidence: Evidence, progress: Progress) -> Next:
    """The first rule that matches wins. Limits stop further steps, but never rename an ending."""
    for rule in rules_from(template, evidence.at):
        found = _follow(template, rule, evidence, progress)
        if evidence.outdated and isinstance(found, Move | Ending) and found.approved:
            found = Move(evidence.at, feedback="A step was added since. Go over the work as it is now.")
        if isinstance(found, Move):
            approved = progress.approved if found.approved is None else found.approved
            return limit_reached(template, progress, len(found.at), approved) or found
        if found is not None:
            return found
    return finish("no_matching_transition", progress.approved)


def finish(reason: str, approved: bool | None) -> Ending:
    """The ending of a thread whose last step gave no verdict."""
    if approved is False:
        return Ending("completed", reason, "not approved: revised, not reviewed again", approved=False)
    # An earlier gate passed earlier work. It says nothing about what came after it.
    return Ending("completed", reason)


def after_addition(
    template: Template, at: Endpoint, said: Contribution, checks: Mapping[str, Check], earlier: Ending | None
) -> Ending | RunCommand:
    """How a thread ends again after a step added by hand. Only its own reviewer changes the verdict."""
    gate = convergence_after(template, (at,))
    if gate and gate.on_marker == "stop":
        if not holds(gate, said):
            return Ending("completed", "completed", "not approved", approved=False)
        if gate.command:
            if (check := checks.get(gate.command)) is None:
                return RunCommand(gate.command, gate.timeout)
            if check.exit_code != 0:
                note = f"not approved: the check `{gate.command}` {check.summary}"
                return Ending("completed", "completed", note, approved=False)
        return Ending("completed", "converged", approved=True)
    reviewed = any(isinstance(rule.condition, Convergence | Approval) for rule in template.transitions)
    cut_short = earlier and earlier.approved is None and earlier.exit_code is Exit.LIMIT
    if (earlier and earlier.approved is False) or (reviewed and cut_short):
        return Ending("completed", "completed", "not approved", approved=False)
    return Ending("completed", "completed")


def limit_reached(template: Template, progress: Progress, steps: int, approved: bool | None) -> Ending | None:
    """The ending that rules out so many further steps, if a limit does."""
    if progress.steps + steps > template.max_total_steps:
        return at_limit("max_iterations", f"reached maxTotalSteps ({template.max_total_steps})", approved)
    overspent = past_cap(template, progress.spent)
    return at_limit("cost_limit", overspent, approved) if overspent else None


def past_cap(template: Template, spent: Decimal) -> str | None:
    cap = template.max_total_cost_usd
    if cap is None or not spent or spent < cap:
        return None
    return f"reached maxTotalCostUsd (${cap}) with ${spent:.4f} spent"


def at_limit(reason: str, note: str, approved: bool | None) -> Ending:
    """Unfinished work never reads as approved, whatever gates it has passed on the way."""
    if approved is False:
        return Ending("completed", reason, f"not approved: {note}", approved=False)
    return Ending("completed", reason, note)


def enter(template: Template, endpoint: Endpoint) -> Endpoint:
    """The endpoint with the stage at which its agent is entered."""
    stage = endpoint.stage or template.agents[endpoint.agent].entry_stage
    return endpoint if stage == endpoint.stage else Endpoint(endpoint.agent, stage)


def rules_from(template: Template, at: Sequence[Endpoint]) -> list[Transition]:
    return [rule for rule in template.transitions if _covers(rule.sources, at)]


def convergence_after(template: Template, at: Sequence[Endpoint]) -> Convergence | None:
    """The convergence check that a round here can meet. A rule that always decides hides later ones."""
    for rule in rules_from(template, at):
        if isinstance(rule.condition, Always | Convergence | Approval):
            return rule.condition if isinstance(rule.condition, Convergence) else None
    return None


def unclear_marker(template: Template, at: Sequence[Endpoint], result: Contribution) -> str | None:
    """The marker that this step only mentioned inside other text."""
    gate = convergence_after(template, at)
    if gate and gate.marker and result.mentions(gate.marker) and not holds(gate, result):
        return gate.marker
    return None


def settles_round(template: Template, at: Sequence[Endpoint], result: Contribution) -> bool:
    """Whether this one result decides a parallel round, so that the other branches can stop."""
    rules = rules_from(template, at)
    return bool(rules) and rules[0].join == "any" and holds(rules[0].condition, result)


def strands(template: Template, previous: Template, at: Sequence[Endpoint]) -> str | None:
    """Why a thread at this position could not go on under an edited template, if it could not."""
    for endpoint in at:
        agent = template.agents.get(endpoint.agent)
        if agent is None:
            return f"it no longer has the agent {endpoint.agent}"
        if endpoint.stage and endpoint.stage not in agent.stages:
            return f"{endpoint.agent} no longer has the stage {endpoint.stage}"
    entered = [enter(template, endpoint) for endpoint in at]
    if rules_from(previous, at) and not rules_from(template, entered):
        return f"no transition leaves {' + '.join(map(str, at))} any more"
    return _broken_loop(template, previous, entered)


def _broken_loop(template: Template, previous: Template, at: Sequence[Endpoint]) -> str | None:
    """A step ahead may become the last, unless it used to lead back to one that the thread still takes."""
    ahead = dict.fromkeys(step for each in at for step in graph.distances(each, template.transitions))
    for step in (step for step in ahead if not graph.leaving(step, template.transitions)):
        if any(to in ahead for rule in graph.leaving(step, previous.transitions) for to in rule.targets):
            return f"no transition leaves {step} any more"
    return None


def holds(condition: Condition, result: Contribution) -> bool:
    """Whether the step's own text meets the condition. Commands and people are asked afterwards."""
    if isinstance(condition, Always | Approval):
        return True
    whole = condition.scope == "artifact"
    if isinstance(condition, Convergence):
        return condition.marker is None or result.gives(condition.marker, whole_artifact=whole)
    found = bool(patterns.search(condition.pattern, result.text(whole_artifact=whole)))
    return found == isinstance(condition, OutputContains)


def _covers(sources: Sequence[Endpoint], at: Sequence[Endpoint]) -> bool:
    if len(sources) != len(at):
        return False
    if len(at) == 1:
        return graph.matches(sources[0], at[0])
    left = list(at)
    # Sources that name a stage choose first, since a bare agent matches any.
    for source in sorted(sources, key=lambda source: source.stage is None):
        match = next((e for e in left if graph.matches(source, e)), None)
        if match is None:
            return False
        left.remove(match)
    return True


def _follow(template: Template, rule: Transition, evidence: Evidence, progress: Progress) -> Next | None:
    condition = rule.condition
    needed = len(evidence.at) if rule.join == "all" else 1
    met = sum(holds(condition, result) for result in evidence.results) >= needed
    if isinstance(condition, Convergence):
        return _converge(template, rule, condition, evidence, progress, met=met)
    if isinstance(condition, Approval):
        return _approve(template, rule, condition, evidence, progress)
    if not met:
        return None
    return Move(_targets(template, rule)) if rule.targets else finish("completed", progress.approved)


def _converge(
    template: Template,
    rule: Transition,
    gate: Convergence,
    evidence: Evidence,
    progress: Progress,
    *,
    met: bool,
) -> Next:
    feedback = ""
    if met and gate.command:
        check = evidence.checks.get(gate.command)
        if check is None:
            return RunCommand(gate.command, gate.timeout)
        met = check.exit_code == 0
        feedback = f"The check `{gate.command}` {check.summary}:\n\n{check.output}".rstrip()
    if met:
        return _passed(template, rule, "converged", advance=gate.on_marker == "advance")
    again = _targets(template, rule) if gate.on_marker == "stop" and rule.targets else evidence.at
    return _repeat(rule, again, gate.max_iterations, progress, feedback)


def _approve(
    template: Template, rule: Transition, gate: Approval, evidence: Evidence, progress: Progress
) -> Next:
    decision = evidence.decision
    if decision is None:
        goal = f"go on to {' + '.join(map(str, rule.targets))}" if rule.targets else "finish"
        return AskPerson(
            gate.prompt or f"Approve the work of {' + '.join(map(str, evidence.at))} and {goal}?"
        )
    if decision.approved:
        return _passed(template, rule, "approved", advance=True)
    feedback = f"The user did not approve this.\n\n{decision.note}".rstrip()
    return _repeat(rule, evidence.at, gate.max_iterations, progress, feedback)


def _passed(template: Template, rule: Transition, reason: str, *, advance: bool) -> Move | Ending:
    if advance and rule.targets:
        return Move(_targets(template, rule), approved=True)
    return Ending("completed", reason, approved=True)


def _repeat(
    rule: Transition, at: tuple[Endpoint, ...], allowed: int, progress: Progress, feedback: str
) -> Move | Ending:
    if progress.counts.get(rule.edge, 0) >= allowed:
        return at_limit("max_iterations", f"reached maxIterations ({allowed}) on {rule.edge}", False)
    return Move(at, repeat=rule.edge, approved=False, feedback=feedback)


def _targets(template: Template, rule: Transition) -> tuple[Endpoint, ...]:
    return tuple(enter(template, target) for target in rule.targets)
