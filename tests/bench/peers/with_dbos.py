"""The workloads on DBOS. Arguments: relay|tools|fanout, a count, the base URL and a folder for its state."""

import json
import sys

from dbos import DBOS
from openai import OpenAI

workload, count, url, folder = sys.argv[1], int(sys.argv[2]), sys.argv[3], sys.argv[4]
client = OpenAI(base_url=url, api_key="unused")
database = f"sqlite:///{folder}/state.db"
DBOS(
    config={
        "name": "bench",
        "system_database_url": database,
        "application_version": "1",
        "log_level": "ERROR",
        "enable_otlp": False,
    }
)

PARAMETERS = {"type": "object", "properties": {"i": {"type": "integer"}}, "required": ["i"]}
LOOKUP = {"name": "lookup", "description": "Look a record up.", "parameters": PARAMETERS}
POLLING = {"polling_interval_sec": 0.01}
"""Much faster than its default."""


@DBOS.step()
def complete(messages, model="mock", **extra):
    text, calls = "", {}
    for chunk in client.chat.completions.create(model=model, messages=messages, stream=True, **extra):
        delta = chunk.choices[0].delta
        text += delta.content or ""
        for piece in delta.tool_calls or ():
            start = {
                "id": piece.id,
                "type": "function",
                "function": {"name": piece.function.name, "arguments": ""},
            }
            calls.setdefault(piece.index, start)["function"]["arguments"] += piece.function.arguments or ""
    return {"role": "assistant", "content": text, **({"tool_calls": list(calls.values())} if calls else {})}


@DBOS.step()
def lookup(i):
    return f"{i:08d}" * 256


def opening(name, prompt):
    return [{"role": "system", "content": f"You are {name}."}, {"role": "user", "content": prompt}]


@DBOS.workflow()
def relay():
    text = "hi"
    for step in range(count):
        text = complete(opening("ab"[step % 2], f"step {step}: {text}"))["content"]


@DBOS.workflow()
def tools():
    messages = opening("a", "hi")
    for _ in range(count + 1):
        messages.append(
            reply := complete(messages, f"tool-{count}", tools=[{"type": "function", "function": LOOKUP}])
        )
        for call in reply.get("tool_calls", ()):
            result = lookup(**json.loads(call["function"]["arguments"]))
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})


@DBOS.workflow()
def child(number):
    return complete(opening("child", f"step {number}: hi"))["content"]


@DBOS.workflow()
def fanout():
    for handle in [queue.enqueue(child, number) for number in range(count)]:
        handle.get_result(**POLLING)


DBOS.launch()
if workload == "fanout":
    queue = DBOS.register_queue("children", worker_concurrency=8, **POLLING)
# DBOS.destroy() is left out: it would idle for up to a second.
{"relay": relay, "tools": tools, "fanout": fanout}[workload]()
