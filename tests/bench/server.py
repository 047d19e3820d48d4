"""The model that every contender calls: Chat Completions with no latency. It prints its URL when ready.

A reply is 1 KB of text in 16 chunks. The model `tool-N` first calls a tool N times, one call to a reply,
and `fan-N` first asks for N children in one reply. `GET /calls` returns the number of calls since last time.
"""

import itertools
import json
import socket

from aiohttp import web

TEXT = ("the quick brown fox jumps over a " * 32)[:1024]
USAGE = {"prompt_tokens": 10, "completion_tokens": 256, "total_tokens": 266}


def tool_calls(body):
    kind, _, count = body["model"].partition("-")
    done = sum(message["role"] == "tool" for message in body["messages"])
    if kind == "tool" and done < int(count):
        ours = any(tool["function"]["name"] == "Read" for tool in body["tools"])
        return [("Read", {"file_path": f"{done}.txt"}) if ours else ("lookup", {"i": done})]
    # Children inherit their parent's model.
    if kind == "fan" and not done and body["messages"][0]["content"].startswith("You are parent."):
        task = {"description": "child", "subagent_type": "child"}
        return [("task", {**task, "prompt": f"step {number}: hi"}) for number in range(int(count))]
    return []


class Model:
    def __init__(self):
        self.serials = itertools.count()
        self.calls = 0

    async def chat(self, request):
        body, serial = json.loads(await request.read()), next(self.serials)
        self.calls += 1

        def event(delta, reason=None, **extra):
            head = {"id": f"chatcmpl-{serial}", "object": "chat.completion.chunk", "created": 1}
            choice = {"index": 0, "delta": delta, "finish_reason": reason}
            chunk = {**head, "model": body["model"], "choices": [choice], **extra}
            return f"data: {json.dumps(chunk)}\n\n".encode()

        calls = [
            {"index": index, "id": f"call_{serial}_{index}", "type": "function"}
            | {"function": {"name": name, "arguments": json.dumps(arguments)}}
            for index, (name, arguments) in enumerate(tool_calls(body))
        ]
        deltas = [{"tool_calls": [call]} for call in calls]
        deltas = deltas or [{"content": TEXT[start : start + 64]} for start in range(0, len(TEXT), 64)]
        deltas[0]["role"] = "assistant"
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        for delta in deltas:
            await response.write(event(delta))
        await response.write_eof(
            event({}, "tool_calls" if calls else "stop", usage=USAGE) + b"data: [DONE]\n\n"
        )
        return response

    async def count(self, request):
        calls, self.calls = self.calls, 0
        return web.json_response(calls)


def main():
    model, app = Model(), web.Application(client_max_size=1 << 28)
    app.add_routes([web.post("/v1/chat/completions", model.chat), web.get("/calls", model.count)])
    listener = socket.create_server(("127.0.0.1", 0))
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    print(f"http://127.0.0.1:{listener.getsockname()[1]}", flush=True)
    web.run_app(app, sock=listener, access_log=None, print=None)


if __name__ == "__main__":
    main()
