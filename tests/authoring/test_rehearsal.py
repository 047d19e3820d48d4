"""`template test` and `template graph`."""

import json

import pytest

GATED = {
    "agents": ["coder", "reviewer", "doc-reviewer", "main"],
    "entryAgent": "coder",
    "maxTotalSteps": 20,
    "transitions": [
        {"from": "coder", "to": ["reviewer", "doc-reviewer"], "condition": {"type": "always"}},
        {
            "from": ["reviewer", "doc-reviewer"],
            "to": "main",
            "condition": {"type": "convergence", "marker": '"OK" <b>', "command": "make test"},
        },
        {"from": "main", "to": [], "condition": {"type": "approval"}},
    ],
}


@pytest.fixture(autouse=True)
def ready(cortexfs):
    cortexfs("template", "list")


def test_the_path_is_checked(cortexfs):
    replies = ["--reply", "reviewer=I cannot give [APPROVED] yet", "--reply", "reviewer=[APPROVED]"]
    result = cortexfs.json(
        "template", "test", "coder-review", *replies, "--expect", "coder,reviewer,coder:retry,reviewer"
    )
    assert (result["stopReason"], result["exitCode"]) == ("converged", 0)
    failed = cortexfs(
        "template", "test", "coder-review", "--reply", "reviewer=No", "--expect", "coder,reviewer", code=1
    )
    assert "max_iterations (not approved" in failed.stdout
    assert "step 3: expected the end, got coder:retry" in failed.stdout
    assert (
        'did you mean "reviewer"?'
        in cortexfs("template", "test", "coder-review", "--reply", "reviwer=No", code=2).stderr
    )


def test_parallel_steps_commands_and_approvals(cortexfs, workspace):
    cortexfs.define("templates", "gated", GATED)
    path = ["coder", *["reviewer", "doc-reviewer"] * 2, "main", "main"]
    script = {
        "checks": {"make test": [1, 0]},
        "approvals": [False, True],
        "expect": {"path": path, "exitCode": 0},
    }
    (workspace / "script.json").write_text(json.dumps(script))
    assert cortexfs.json("template", "test", "gated", "--script", "script.json")["passed"]
    drawn = cortexfs.json("template", "graph", "gated")
    assert [node["depth"] for node in drawn["nodes"]] == [0, 1, 1, 2]
    assert "n0 --> n1 & n2" in drawn["mermaid"]
    assert "#34;OK#34; #60;b#62;" in drawn["mermaid"]


def test_the_graph_in_a_terminal(cortexfs):
    assert cortexfs("template", "graph", "coder-review").stdout.splitlines() == [
        "coder:implement  (entry)",
        "  └─▶ reviewer",
        "reviewer",
        "  ├─ [APPROVED] ─▶ (end)",
        "  └─ otherwise, up to 3 times ─▶ coder:retry",
        "coder:retry",
        "  └─▶ reviewer",
    ]
