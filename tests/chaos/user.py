"""What a user does through a running server: ask for the work, resume what stopped, and send messages."""

import http.client
import json

from tests.support.cli import Server

CHAT, THREADS = "chat", ("panel", "boss")


class UnansweredError(Exception):
    """The owner died, or said that it could not do this. Nothing was acknowledged."""


class User:
    def __init__(self, world, process):
        self._world = world
        try:
            owner = json.loads((world.home.run / "owner.json").read_text())
        except (FileNotFoundError, ValueError) as error:
            raise UnansweredError("no owner yet") from error
        if owner["pid"] != process.pid or not owner["url"]:
            raise UnansweredError("no address yet")
        self._server = Server(process, owner["url"], owner["token"])

    def tend(self):
        """Keep the work going. Returns what is unfinished."""
        threads, tasks = self._ask("GET", "/v1/threads?all=true"), self._ask("GET", "/v1/tasks?all=true")
        here = {"workspace": str(self._world.workspace)}
        orders = {name: ("/v1/threads", {"template": name, "message": f"work:{name}"}) for name in THREADS}
        orders[CHAT] = "/v1/runs", {"agent": "boss", "message": f"work:{CHAT}"}
        orders["top"] = "/v1/tasks", {"project": "app", "text": "work:top", "template": "manager"}
        own = {
            name: row for name in (CHAT, *THREADS) for row in threads if f"work:{name}" == row["userMessage"]
        }
        known = {*own, *self._world.acknowledged, *(task["text"].removeprefix("work:") for task in tasks)}
        if missing := [name for name in orders if name not in known]:
            for name in missing:
                self._world.acknowledged[name] = self._ask("POST", orders[name][0], orders[name][1] | here)
        kept = [*own.values(), *(row for row in threads if not row["userMessage"])]  # A note wakes those.
        for row in kept:
            if row["status"] == "failed":
                self._ask("POST", f"/v1/threads/{row['id']}/resume", {})
        begun = [*kept, *(row for row in threads if row["task"] and row["stepCount"])]
        return [
            *missing,
            *(f"{row['id']} is {row['status']}" for row in begun if row["status"] != "completed"),
            *(f"{task['text']} is {task['state']}" for task in tasks if task["state"] != "done"),
        ]

    def send_note(self):
        if chat := self._world.acknowledged.get(CHAT):
            note = f"note {len(self._world.notes)}."
            self._world.notes[note] = False
            self._ask("POST", f"/v1/sessions/{chat['sessionId']}/steer", {"text": note})
            self._world.notes[note] = True

    def _ask(self, method, path, body=None):
        try:
            status, answer = self._server.request(method, path, body)
        except (OSError, http.client.HTTPException, ValueError) as error:
            raise UnansweredError(f"{method} {path}: {error}") from error
        if status != 200:
            self._world.remark(f"{method} {path}: {status} {answer}")
            raise UnansweredError(f"{method} {path}: {answer}")
        return answer
