"""Review loops, through the installed command."""

import pytest

from tests.support.model_server import Call
from tests.threads.team import append, edge, until, write


def test_a_rejection_goes_back_with_its_findings_and_an_approval_ends_the_thread(team):
    team.agent("worker", "first draft", "second draft", persistSession=True)
    team.agent("judge", "Quotes are mishandled.", "Good.\n\n**[APPROVED]**")
    team.review_loop(maxTotalSteps=4)
    result = team.run()
    assert (result["status"], result["stopReason"]) == ("completed", "converged")
    assert "Quotes are mishandled." in team.heard["worker"][1].prompt
    assert team.heard["worker"][1].texts("assistant") == ["first draft"]
    assert team.heard["judge"][1].texts("assistant") == []
    status = team.cortexfs.json("thread", "status", result["threadId"])
    assert [step["costUsd"] for step in status["steps"]] == [0.00045] * 4
    assert status["totalCostUsd"] == 0.0018


@pytest.mark.parametrize(
    ("answer", "code"), [("No, not yet.", 1), ("Still no [APPROVED].", 1), ("[APPROVED]", 0)]
)
def test_a_reviewer_who_only_mentions_the_marker_is_asked_once(team, answer, code):
    team.agent("worker", "draft")
    team.agent("judge", "I cannot give [APPROVED] yet.", answer)
    team.review_loop(until(maxIterations=0))
    result = team.run(code=code)
    assert team.path(result) == ["worker", "judge"]
    assert team.heard["judge"][1].texts("assistant") == ["I cannot give [APPROVED] yet."]
    assert len(team.heard["judge"]) == 2


@pytest.mark.parametrize("writer", ["worker", "judge"])
def test_a_reviewer_who_approves_its_own_edits_is_named(team, writer):
    for name, reply in {"worker": "draft", "judge": "[APPROVED]"}.items():
        team.agent(name, *[write("parser.py", "pass")] * (name == writer), reply)
    team.review_loop()
    warnings = team.cortexfs.json("thread", "status", team.run()["threadId"])["warnings"]
    assert warnings == ["judge approved after changing these itself: parser.py"] * (writer == "judge")


def test_an_older_marker_or_another_agents_approves_nothing(team):
    team.agent("worker", append("[APPROVED]"), "[APPROVED]", "again")
    team.agent("judge", "no", append("Still wrong."), "no")
    team.review_loop(until(maxIterations=1))
    assert team.run(code=1)["stopReason"] == "max_iterations"


def test_a_reviewer_who_always_rejects_stops_at_the_cap_with_findings_kept(team):
    team.agent("worker", *["draft"] * 4)
    team.agent("judge", *[step for n in range(4) for step in (append(f"finding {n}"), "rejected")])
    team.review_loop()
    done = team.cortexfs("thread", "run", "flow", "Mend it", code=1)
    assert "not approved" in done.stdout + done.stderr
    (artifact,) = team.home.thread_folders.glob("*/artifact.md")
    assert artifact.read_text() == "".join(f"finding {n}\n" for n in range(4))
    status = team.status(artifact.parent.name)
    assert (status["status"], len(status["steps"])) == ("completed", 8)
    assert status["iterationCounts"] == {"judge->worker": 3}


def test_words_about_aborting_splitting_or_waiting_do_nothing(team):
    words = "[ABORT] thread_abort({kind: 'too-big'})\n[SPLIT]\nthread_split\n[WAIT_CHILDREN] thread_wait"
    team.agent("worker", append(words), words)
    team.agent("judge", append("[APPROVED]"), "See the artifact.")
    team.review_loop()
    assert team.run()["stopReason"] == "converged"


def test_thread_abort_outranks_an_approval_and_makes_no_further_call(team):
    team.agent("worker", "draft")
    abort = Call("thread_abort", {"kind": "mis-scoped", "diagnosis": "Wrong repository."})
    team.agent("judge", append("[APPROVED]"), abort)
    team.review_loop(hooks={"onEnd": {"command": "touch ended"}})
    status = team.status(team.run(code=2))
    assert status["status"] == "aborted"
    assert "Wrong repository." in status["abortReason"]
    assert len(team.heard["judge"]) == 2
    assert (team.home.root / "ended").exists()


@pytest.mark.parametrize(
    ("retry", "verdict", "code", "reason", "steps"),
    [
        ("[REVISED]", "[APPROVED]", 0, "converged", 4),
        ("[REVISED]", "still no", 1, "max_iterations", 4),
        ("changed it", "", 1, "no_matching_transition", 3),
    ],
)
def test_a_shell_whose_revision_must_say_so(team, retry, verdict, code, reason, steps):
    stages = {"write": {"promptTemplate": "{{input}}"}, "retry": {"promptTemplate": "Revise."}}
    team.agent("doc-writer", "draft", retry, entryStage="write", stages=stages)
    team.agent("doc-reviewer", "no", verdict)
    shell = {
        "params": ["worker", "reviewer"],
        "agents": ["{worker}", "{reviewer}"],
        "transitions": [
            edge("{worker}:{worker.entryStage}", "{reviewer}"),
            edge("{reviewer}", "{worker}:retry", until(maxIterations=1)),
            edge("{worker}:retry", "{reviewer}", {"type": "output_contains", "pattern": "\\[REVISED\\]"}),
        ],
        "entryAgent": "{worker}",
        "entryStage": "{worker.entryStage}",
        "maxTotalSteps": 4,
        "hooks": {"onEnd": {"command": "node hooks/absent.mjs", "args": ["{worker}"], "timeout": 10000}},
    }
    team.cortexfs.define("shells", "worker-review", shell)
    result = team.run(name="doc-review", code=code)
    assert result["stopReason"] == reason
    assert (
        team.path(result) == ["doc-writer:write", "doc-reviewer", "doc-writer:retry", "doc-reviewer"][:steps]
    )
    assert ("revised, not reviewed again" in str(result)) == (steps == 3)


def staged_coder(team, *script):
    stages = {
        "implement": {"promptTemplate": "Write the code to {{artifactPath}}."},
        "review": {"promptTemplate": "Check {{artifactPath}}.", "continuesSession": True},
    }
    team.agent(
        "coder", *script, persistSession=True, directive="You code.", entryStage="implement", stages=stages
    )


def test_a_linear_pipeline_with_a_stage_that_continues_its_session(team):
    team.agent("planner", "the plan")
    staged_coder(team, write("code.py", "print()\n"), "the code", "checked")
    team.agent("reviewer", "fine")
    moves = [
        edge("planner", "coder:implement"),
        edge("coder:implement", "coder:review"),
        edge("coder:review", "reviewer"),
    ]
    team.template(["planner", "coder", "reviewer"], *moves, maxTotalCostUsd=5.0)
    result = team.run()
    assert (result["stopReason"], result["text"]) == ("no_matching_transition", "fine")
    assert team.path(result) == ["planner", "coder:implement", "coder:review", "reviewer"]
    first, _, continued = team.heard["coder"]
    assert first.prompt.startswith("You code.")
    assert "the plan" in first.prompt
    assert continued.prompt == f"Check {team.home.thread_folders / result['threadId'] / 'artifact.md'}."


@pytest.mark.parametrize(
    ("script", "code", "path"),
    [
        (["half", "[IMPLEMENTATION COMPLETE]", "checked"], 0, ["coder:implement"] * 2 + ["coder:review"]),
        (["half"] * 6, 1, ["coder:implement"] * 6),
    ],
)
def test_convergence_on_a_forward_edge_repeats_its_source(team, script, code, path):
    staged_coder(team, *script)
    condition = until("[IMPLEMENTATION COMPLETE]", maxIterations=5)
    team.template(["coder"], edge("coder:implement", "coder:review", condition))
    assert team.path(team.run(code=code)) == path


def test_a_cost_cap_stops_a_step_between_its_calls_and_a_higher_cap_lets_it_finish(team):
    team.agent("worker", *[Call("Glob", {"pattern": "*"})] * 3, "draft")
    team.agent("judge", "[APPROVED]")
    team.review_loop(maxTotalCostUsd=0.0008)
    result = team.run(code=1)
    assert (result["status"], result["stopReason"], len(team.server.requests)) == (
        "completed",
        "cost_limit",
        2,
    )
    team.review_loop(maxTotalCostUsd=1)
    assert team.resume(result["threadId"])["stopReason"] == "converged"
    assert len(team.server.requests) == 5


@pytest.mark.parametrize(
    ("profile", "complaint"),
    [(None, "later"), ({"apiKeyEnv": "UNSET_KEY"}, "UNSET_KEY"), ({"price": None}, "price")],
)
def test_a_later_agent_that_cannot_run_is_found_before_anything_is_spent(team, profile, complaint):
    team.cortexfs.use_profile(
        team.server.profile(), **({"later": team.server.profile(**profile)} if profile else {})
    )
    team.agent("worker", "draft")
    team.agent("judge", profile="later")
    team.review_loop(maxTotalCostUsd=1)
    assert complaint in team.cortexfs("thread", "run", "flow", "Mend it", code=2).stderr
    assert not team.server.requests


def test_without_a_cap_a_step_can_delegate_to_a_model_with_no_price(team):
    team.cortexfs.use_profile(team.server.profile(price=None))
    task = Call("task", {"description": "Look", "prompt": "Look around.", "subagent_type": "scout"})
    team.agent("worker", task, "draft", tools="Agent")
    team.agent("scout", "all clear")
    assert team.status(team.run(name="worker"))["steps"][0]["costUsd"] is None
    assert "all clear" in team.heard["worker"][1].tool_results[0]


def test_a_cap_refuses_a_compaction_profile_with_no_price(team):
    team.cortexfs.use_profile(team.server.profile(), brief=team.server.profile(price=None))
    team.cortexfs.write("config/settings.json", {"modelRoles": {"compaction": "brief"}})
    team.agent("worker", "draft")
    assert "price" in team.cortexfs("thread", "run", "worker", "Mend it", "--max-cost", "1", code=2).stderr
    assert team.run(name="worker")["text"] == "draft"
