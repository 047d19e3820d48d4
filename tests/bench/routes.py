"""A tour of every HTTP route, in an order in which each has something to work on."""

import json
import time
import urllib.error
import urllib.request
from collections.abc import Callable
from dataclasses import dataclass, field

from tests.bench.stage import Stage


@dataclass(frozen=True)
class Call:
    title: str
    """The method and the path."""
    body: dict | str = field(default_factory=dict)
    """Its fields, or the name of an earlier answer to upload."""
    keep: str | None = None
    """The name by which later calls use its answer."""
    endless: bool = False
    """Only its first line is read."""
    before: Callable[[Stage], object] | None = None

    def run(self, stage, server):
        """The clock time, until the answer has been read."""
        if self.before:
            self.before(stage)
        method, path = self.title.format(**stage.known).split()
        if isinstance(self.body, str):
            data = stage.known[self.body]
        else:
            data = json.dumps(_filled(self.body, stage.known)).encode() if method[0] == "P" else None
        headers = {"Authorization": f"Bearer {server.token}"}
        began = time.perf_counter()
        try:
            response = urllib.request.urlopen(
                urllib.request.Request(server.url + path, data, headers, method=method)
            )
        except urllib.error.HTTPError as refusal:
            with refusal:
                raise AssertionError(f"{method} {path}: {refusal.read().decode()}") from None
        with response:
            answer = response.readline() if self.endless else response.read()
        seconds = time.perf_counter() - began
        if self.keep:
            is_json = "json" in response.headers["content-type"]
            stage.known[self.keep] = json.loads(answer) if is_json else answer
        return seconds


def _filled(value, known):
    if isinstance(value, dict):
        return {key: _filled(each, known) for key, each in value.items()}
    if isinstance(value, list):
        return [_filled(each, known) for each in value]
    return value.format(**known) if isinstance(value, str) else value


def _thread(template, keep, **fields):
    return Call("POST /v1/threads", {"template": template, **MESSAGE, **fields}, keep)


def _end_of(name):
    return Call(f"GET /v1/runs/{{{name}[runId]}}/events")


LEFT_OUT = {}
HERE = {"workspace": "{workspace}"}
MESSAGE = {"message": "hi", **HERE}
PROJECT = {"project": "{name}"}
AGENT = '{{"name": "{name}"}}'
CHANGES = {"changes": [{"kind": "agent", "name": "{name}", "text": AGENT}]}
THREADS = (
    Call("GET /"),
    Call("GET /v1/openapi.json"),
    Call("GET /v1/status"),
    Call("GET /v1/agents"),
    Call("GET /v1/templates"),
    Call("POST /v1/runs", MESSAGE, "chat"),
    _end_of("chat"),
    _thread("short", "relay"),
    _end_of("relay"),
    Call("GET /v1/threads"),
    Call("GET /v1/threads/{relay[threadId]}"),
    Call("GET /v1/threads/{relay[threadId]}/graph"),
    Call("GET /v1/threads/{relay[threadId]}/artifact"),
    Call("POST /v1/threads/{relay[threadId]}/fork", {"fromStep": 4}, "fork"),
    _end_of("fork"),
    _thread("writer", "edit"),
    _end_of("edit"),
    Call("POST /v1/threads/{edit[threadId]}/undo"),
    Call("POST /v1/threads/{edit[threadId]}/agents", {"agent": "a"}, "added"),
    _end_of("added"),
    _thread("writer", "branch", worktree=True),
    _end_of("branch"),
    Call("GET /v1/threads", keep="threads"),
    Call("GET /v1/threads/{threads[0][id]}/diff"),
    Call("POST /v1/threads/{threads[0][id]}/land"),
    _thread("gated", "gate"),
    _end_of("gate"),
    Call("GET /v1/overview"),
    Call("GET /v1/questions"),
    Call("POST /v1/questions/{gate[threadId]}@1/answer", {"text": "approve"}),
)
STEERING = (
    _thread("sleeper", "asleep"),
    Call("POST /v1/threads/{asleep[threadId]}/reply", {"text": "more"}),
    Call("POST /v1/threads/{asleep[threadId]}/cancel"),
    Call("POST /v1/threads/{asleep[threadId]}/resume", keep="resumed"),
    Call("POST /v1/runs/{resumed[runId]}/cancel"),
    Call("POST /v1/runs", {"agent": "sleeper", **MESSAGE}, "asleep"),
    Call("POST /v1/sessions/{asleep[sessionId]}/steer", {"text": "more"}),
    Call("POST /v1/sessions/{asleep[sessionId]}/cancel"),
    Call("POST /v1/delegations", {"agent": "sleeper", "prompt": "hi", **HERE}, "parent"),
    Call("GET /v1/concurrency"),
    Call("GET /v1/delegations?session={parent[sessionId]}"),
    Call("GET /v1/delegations/{parent[delegationId]}"),
    Call("POST /v1/delegations/{parent[delegationId]}/cancel"),
    Call("POST /v1/recordings", {"command": ["true"], **HERE}, endless=True),
)
EVIDENCE = (
    Call("GET /v1/sessions"),
    Call("GET /v1/sessions/{chat[sessionId]}"),
    Call("GET /v1/sessions/{chat[sessionId]}/attempts"),
    Call("GET /v1/sessions/{chat[sessionId]}/attempts/1"),
    Call("GET /v1/search?text=nowhere+in+this+Home"),
    Call("GET /v1/stats"),
    Call("GET /v1/stats/runs/{relay[runId]}"),
    Call("GET /v1/stats/compare?a={relay[runId]}&b={chat[runId]}"),
    Call("GET /v1/runs/{relay[runId]}/replay"),
    Call("GET /v1/sessions/{chat[sessionId]}/export", keep="rollout"),
    Call("POST /v1/imports?workspace={workspace}", "rollout"),
    Call("DELETE /v1/sessions/{chat[sessionId]}"),
    Call("GET /v1/prune?olderThanSeconds=86400000"),
    Call("POST /v1/prune", {"olderThanSeconds": 86_400_000}),
)
DEFINITIONS = (
    Call("GET /v1/definitions"),
    Call("GET /v1/definitions/template/short/graph"),
    Call("POST /v1/definitions/template/coder-review/test"),
    Call("POST /v1/definitions/validate", CHANGES),
    Call("POST /v1/definitions", CHANGES),
    Call("GET /v1/definitions/agent/{name}", keep="agent"),
    Call("PUT /v1/definitions/agent/{name}", {"text": AGENT + "\n", "hash": "{agent[hash]}"}),
    Call("GET /v1/definitions/agent/{name}", keep="agent"),
    Call("DELETE /v1/definitions/agent/{name}?hash={agent[hash]}"),
    Call("GET /v1/plugins", keep="plugins"),
    Call("POST /v1/plugins/second-opinion/approve", {"generation": "{plugins[0][generation]}"}),
    Call("POST /v1/plugins/second-opinion/revoke"),
)
TASKS = (
    Call(
        "POST /v1/tasks", {"text": "Write", "template": "writer", "paused": True, **PROJECT, **HERE}, "task"
    ),
    Call("POST /v1/projects/bind", PROJECT | HERE),
    Call("PUT /v1/tasks/{task[id]}", {"priority": "high"}),
    Call("GET /v1/tasks"),
    Call("GET /v1/task-trees"),
    Call("GET /v1/projects/lint"),
    Call("POST /v1/tasks/{task[id]}/state", {"action": "resume"}, before=Stage.next_edit),
    Call("POST /v1/projects/run"),
    Call("GET /v1/tasks/{task[id]}"),
    Call("GET /v1/projects/diff"),
    Call("GET /v1/report"),
    Call("POST /v1/projects/discard", PROJECT),
    Call("POST /v1/projects/land"),
    Call("POST /v1/projects/archive"),
    Call("POST /v1/tasks", {"text": "Manage", "template": "manager", "paused": True, **PROJECT}, "manager"),
    Call("POST /v1/tasks/{manager[id]}/subtasks", {"subtasks": [{"text": "Part"}]}, "children"),
    Call("POST /v1/tasks/{children[0][id]}/state", {"action": "complete"}),
    Call("POST /v1/tasks/{children[0][id]}/verdict", {"verdict": "accepted"}),
    Call("GET /v1/tasks/{manager[id]}/checkpoints"),
)
TOUR = (*THREADS, *STEERING, *EVIDENCE, *DEFINITIONS, *TASKS, Call("POST /v1/stop"))
