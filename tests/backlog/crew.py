"""A model that plays every agent of a backlog. What it does is written in each task's text."""

import re

from tests.support.model_server import Call


def task_text(request):
    """Our tests' tasks read `job:NAME`, and the first such line in a session is its own task's."""
    return re.search(r"^job:(\w+)", request.text, re.MULTILINE)[1]


def artifact_path(request):
    return re.search(r"/\S+/artifact\.md", request.system + request.text)[0]


def worker(request):
    """Writes NAME.txt and reports."""
    name = task_text(request)
    if request.after_tool:
        return f"Wrote {name}.txt.\nAssumption: {name} is plain text."
    return Call("Bash", {"command": f"echo {name} > {name}.txt"})


def by_job(**players):
    """Plays each named job with its own function or fixed reply, and any other as `worker`."""

    def respond(request):
        player = players.get(task_text(request), worker)
        return player(request) if callable(player) else player

    return respond


def in_turn(*replies):
    """One reply, or function of the request, for each call."""
    remaining = list(replies)

    def respond(request):
        reply = remaining.pop(0)
        return reply(request) if callable(reply) else reply

    return respond


def checkpoint(text):
    return lambda request: Call("Bash", {"command": f"echo '{text}' >> {artifact_path(request)}"})


def seated(seat, player):
    """Spells the calls for this backend, and ends the turn when told to, as a program needs."""

    def respond(request):
        if request.after_tool and "End your turn now" in request.tool_results[-1]:
            return "I will wait."
        reply = player(request)
        if not isinstance(reply, Call):
            return reply
        return (
            seat.shell(**reply.arguments)
            if reply.name == "Bash"
            else seat.ours(reply.name, **reply.arguments)
        )

    return respond
