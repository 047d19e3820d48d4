from decimal import Decimal

from hypothesis import given
from hypothesis import strategies as st

from cortexfs.config.definitions import (
    Agent,
    Always,
    Convergence,
    Endpoint,
    OutputContains,
    OutputNotContains,
    Template,
    Transition,
)
from cortexfs.errors import Exit
from cortexfs.threads.contribution import Contribution
from cortexfs.threads.events import Ending, Move
from cortexfs.threads.transitions import Evidence, Progress, decide

A, B, C = (Endpoint(name) for name in "abc")


def template(*rules, steps=10, cap=None):
    return Template(
        "t", {name: Agent(name) for name in "abc"}, A, steps, transitions=rules, max_total_cost_usd=cap
    )


def after(at, *replies):
    return Evidence(at, [Contribution("", "", (reply,)) for reply in replies])


def test_the_first_rule_that_matches_wins():
    rules = template(
        Transition((B,), (A,), Always()),
        Transition((A,), (B,), OutputContains("^tests: (?<n>\\d+)$")),
        Transition((A,), (C,), OutputNotContains("stop")),
    )
    assert decide(rules, after((A,), "ran\r\ntests: 3\r\n"), Progress()) == Move((B,))
    assert decide(rules, after((A,), "other"), Progress()) == Move((C,))
    assert decide(rules, after((A,), "stop"), Progress()).reason == "no_matching_transition"


def test_a_bare_agent_matches_any_stage_and_a_stage_only_itself():
    draft = (Endpoint("a", "draft"),)
    rules = template(Transition((Endpoint("a", "retry"),), (B,), Always()), Transition((A,), (C,), Always()))
    assert decide(rules, after(draft, ""), Progress()) == Move((C,))


def test_limits_stop_steps_but_rename_no_ending():
    rules = template(Transition((B,), (A,), Convergence("stop", "OK")), steps=2, cap=Decimal(1))
    assert decide(rules, after((B,), "OK"), Progress(2, Decimal(5))).exit_code is Exit.COMPLETED
    assert decide(rules, after((B,), "no"), Progress(2)).reason == "max_iterations"
    assert decide(rules, after((B,), "no"), Progress(1, Decimal(5))).reason == "cost_limit"


def test_a_join_of_all_is_not_met_by_some_of_its_branches():
    rules = template(Transition((B, C), (A,), Convergence("stop", "OK")))
    assert decide(rules, after((B, C), "OK"), Progress()).approved is False
    assert decide(rules, after((C, B), "OK", "OK"), Progress()).reason == "converged"


@given(st.lists(st.booleans(), min_size=12, max_size=12), st.integers(0, 5), st.integers(1, 12))
def test_a_review_loop_exits_0_only_on_approval_and_keeps_its_limits(verdicts, repeats, steps):
    gate = Convergence("stop", "OK", max_iterations=repeats)
    rules = template(Transition((A,), (B,), Always()), Transition((B,), (A,), gate), steps=steps)
    move, taken, counts, approved = Move((A,)), 0, {}, None
    while not isinstance(move, Ending):
        approved = approved if move.approved is None else move.approved
        if move.repeat:
            counts[move.repeat] = counts.get(move.repeat, 0) + 1
        last_approves = move.at == (B,) and verdicts[taken]
        reply = "OK" if verdicts[taken] else "no"
        taken += 1
        move = decide(rules, after(move.at, reply), Progress(taken, Decimal(0), counts, approved))
    assert (move.exit_code is Exit.COMPLETED) == last_approves
    assert taken <= min(steps, 2 * (repeats + 1))
