"""The model of a campaign. It decides from each request alone, because any reply may be lost.

A call's id is `do-LABEL-SERIAL`. The label names a piece of work, and the serial this one request for it.
Each shell command appends its id to a file outside the Home, which no fault can take back.
"""

import itertools
import re
from dataclasses import replace

from tests.support.model_server import Call, Reply, Usage, as_reply

REVIEWERS = ["style", "safety", "speed"]
HELPERS = "123"
SUBTASKS = {"a": [], "b": [], "c": ["a"]}
REJECTED = "b"
DRAFTS = 2
AGENTS = ["writer", *REVIEWERS, "boss", "helper", "hand"]
CALL_ID = r"do-(\w+)-\d+"

PANEL = {
    "agents": ["writer", *REVIEWERS],
    "entryAgent": "writer",
    "maxTotalSteps": 20,
    "transitions": [
        {"from": "writer", "to": REVIEWERS, "condition": {"type": "always"}},
        {"from": REVIEWERS, "to": "writer", "condition": {"type": "convergence", "marker": "[APPROVED]"}},
    ],
}


def was_cut_off(result):
    return "interrupted before it" in result or "This call was not run" in result


def work_so_far(request):
    """The label and result of each call in the conversation. Every reply makes one call at most."""
    ids = dict.fromkeys(match[0] for match in re.finditer(f'"{CALL_ID}"', request.raw.decode()))
    return [(id.split("-")[1], result) for id, result in zip(ids, request.tool_results, strict=True)]


class Crew:
    def __init__(self, effects):
        self._effects = effects
        self._serials = itertools.count(1)

    def __call__(self, request):
        """Each reply has its own id and token count, by which the ledger is checked."""
        named = re.search(r"<(\w+)>", request.system)
        role = "manager" if named is None else "reviewer" if named[1] in REVIEWERS else named[1]
        serial = next(self._serials)
        reply = as_reply(getattr(self, f"_{role}")(request, work_so_far(request)))
        return replace(reply, usage=Usage(input=serial), headers={"x-request-id": str(serial)})

    def _call(self, label, tool, **arguments):
        return Call(tool, arguments, f"do-{label}-{next(self._serials)}")

    def _shell(self, label, command):
        """It leaves a process behind, and takes long enough to be caught at work."""
        id = f"do-{label}-{next(self._serials)}"
        script = f"echo {id} >> {self._effects}; {command.replace('$ID', id)}; setsid sleep 600 & sleep 0.05"
        return Call("Bash", {"command": script}, id)

    def _once(self, work, label, command, report):
        done = any(each == label and not was_cut_off(result) for each, result in work)
        return report if done else self._shell(label, command)

    def _note(self, request):
        path = re.findall(r"/\S+/(?:artifact|step-\S+)\.md", request.text)[-1]
        return f"echo $ID >> {path}"

    def _hand(self, request, work):
        name = re.search(r"job:(\w+)", request.text)[1]
        label = f"{name}_again" if "manager rejected" in request.text else name
        return self._once(work, label, f"echo {label} > {name}.txt", f"Wrote {name}.txt.")

    def _writer(self, request, work):
        draft = 1 + _latest_draft(request)
        return self._once(work, f"writer_{draft}", self._note(request), f"Here is draft {draft}.")

    def _reviewer(self, request, work):
        name, draft = re.search(r"<(\w+)>", request.system)[1], _latest_draft(request)
        verdict = f"I read draft {draft}.\n" + ("[APPROVED]" if draft == DRAFTS else "It is too thin.")
        return self._once(work, f"{name}_{draft}", self._note(request), verdict)

    def _helper(self, request, work):
        label = re.search(r"help_(\d)_\d+", request.text)
        return self._once(work, label[0], "true", f"Part {label[1]} is ready.")

    def _boss(self, request, work):
        """Reads a result only when a notice says so, so a lost notice leaves its part undone."""
        read = {
            label[5:]: result for label, result in work if label[:5] == "read_" and not was_cut_off(result)
        }
        for id in re.findall(r"The task (\w+) .* has ended", "\n".join(request.texts("user"))):
            if id not in read:
                return self._call(f"read_{id}", "task_output", task_id=id)
        ready = set(re.findall(r"Part (\d) is ready", "\n".join(read.values())))
        launched = [(label[-1], re.search(r"ctx_\w+", result)) for label, result in work if "launch" in label]
        busy = {part for part, id in launched if id and id[0] not in read}
        if part := min(set(HELPERS) - ready - busy, default=None):
            job = {"description": f"Part {part}", "prompt": f"help_{part}_{next(self._serials)}"}
            return self._call(f"launch_{part}", "task", **job, subagent_type="helper", background=True)
        return "All parts are in." if ready == set(HELPERS) else "I wait."

    def _manager(self, request, work):
        label, result = work[-1] if request.after_tool and not was_cut_off(work[-1][1]) else ("", "")
        if label == "tree":
            return self._manage(request, re.findall(r"─ (\w+) \[(.+?)\] job:(\w+)(.*)", result))
        if label.startswith("checkpoint"):
            return self._call("wait", "thread_wait")
        if label == "wait" and "checkpoint gate" not in result:
            return Reply("I wait.")
        return self._call("tree", "backlog_tree")

    def _manage(self, request, rows):
        if not rows:
            subtasks = [
                {"key": name, "text": f"job:{name}", "template": "hand", "depends_on": needs}
                for name, needs in SUBTASKS.items()
            ]
            return self._call("add", "backlog_add", subtasks=subtasks)
        for id, state, name, remarks in rows:
            if state == "delivered":
                verdict = "rejected" if name == REJECTED and "rework" not in remarks else "accepted"
                return self._call("verdict", "backlog_verdict", child=id, verdict=verdict, note="Checked.")
        if all(state == "done" for _, state, _, _ in rows):
            return "All are accepted."
        return self._shell(f"checkpoint_{next(self._serials)}", self._note(request))


def _latest_draft(request):
    return max(map(int, re.findall(r"draft (\d+)", "\n".join(request.texts("user")))), default=0)
