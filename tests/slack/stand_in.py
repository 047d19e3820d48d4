"""Slack on loopback, for the real SDK to talk to: the Web API's methods that we use, and Socket Mode.

Like Slack, it delivers an envelope again on each new connection until it is acknowledged.
"""

import asyncio
import itertools
import json
import threading
from collections import deque

from aiohttp import web

from tests.support.cli import wait_until

BOT_TOKEN, APP_TOKEN = "xoxb-stand-in-bot-token", "xapp-stand-in-app-token"


class StandIn:
    def __init__(self):
        self.messages = []
        """As they stand now, each with all its `versions`."""
        self.faults = deque()
        """Responses that the next posts get in place of success."""
        self.down = False
        self.unconfirmed = deque()
        """What to do after taking each of the next posts, which then gets no confirmation."""
        self.refused = 0
        self.rejected = None
        """Words for which a post is refused for good."""
        self.connections = 0
        self.unacknowledged = {}
        self._socket = None
        self._numbers = itertools.count(1)
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever)

    def __enter__(self):
        self._thread.start()
        self._do(self._start())
        return self

    def __exit__(self, *_):
        self.hang_up()
        self._do(self._runner.cleanup())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def say(self, text, *, under=None, user="U1", channel="C1", ts=None, **fields):
        """Deliver a message, and give its `ts`."""
        event = {"type": "message", "channel": channel, "user": user, "text": text, "ts": ts or self._ts()}
        event |= fields | ({"thread_ts": under} if under else {})
        self._deliver(
            "events_api", {"team_id": "T1", "event": event, "authorizations": [{"user_id": "UBOT"}]}
        )
        return event["ts"]

    def moment(self):
        """A `ts` for a message that is written now and delivered later."""
        return self._ts()

    def click(self, message, label="Cancel", *, user="U1"):
        (button,) = (each for each in message["blocks"][-1]["elements"] if each["text"]["text"] == label)
        payload = {"type": "block_actions", "team": {"id": "T1"}, "user": {"id": user}}
        payload |= {"channel": {"id": message["channel"]}, "message": message}
        self._deliver("interactive", payload | {"actions": [button | {"action_ts": self._ts()}]})

    def under(self, topic):
        return [message for message in self.messages if message.get("thread_ts") == topic]

    def expect(self, topic, words, *, card=False):
        def found():
            fitting = (each for each in self.under(topic) if words in each["text"])
            return next((each for each in fitting if _is_card(each) == card), None)

        try:
            return wait_until(found)
        except AssertionError:
            raise AssertionError(f"{words!r} is not in {[each['text'] for each in self.messages]}") from None

    def settle(self):
        wait_until(lambda: self._socket is not None and not self.unacknowledged)

    def hang_up(self, *, politely=False):
        if (socket := self._socket) is not None:
            self._socket = None
            self._do(socket.send_json({"type": "disconnect"}) if politely else socket.close())

    def _do(self, job):
        return asyncio.run_coroutine_threadsafe(job, self._loop).result(60)

    def _ts(self):
        return f"1700000000.{next(self._numbers):06}"

    def _deliver(self, kind, payload):
        async def deliver():
            id = self._ts()
            self.unacknowledged[id] = {"envelope_id": id, "type": kind, "payload": payload}
            if self._socket is not None:
                await self._socket.send_json(self.unacknowledged[id])

        self._do(deliver())

    async def _start(self):
        app = web.Application()
        app.add_routes([web.route("*", "/api/{method}", self._api), web.get("/socket", self._connect)])
        self._runner = web.AppRunner(app, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self._address = f"127.0.0.1:{self._runner.addresses[0][1]}"
        self.url = f"http://{self._address}/api"

    async def _connect(self, request):
        socket = web.WebSocketResponse()
        await socket.prepare(request)
        self._socket, self.connections = socket, self.connections + 1
        for envelope in [{"type": "hello"}, *self.unacknowledged.values()]:
            await socket.send_json(envelope)
        try:
            async for frame in socket:
                if frame.type is web.WSMsgType.TEXT:
                    self.unacknowledged.pop(json.loads(frame.data)["envelope_id"], None)
        finally:
            if self._socket is socket:
                self._socket = None
        return socket

    async def _api(self, request):
        method = request.match_info["method"]
        opens = method == "apps.connections.open"
        if request.headers["Authorization"] != f"Bearer {APP_TOKEN if opens else BOT_TOKEN}":
            return failure("invalid_auth")
        if opens:
            return web.json_response({"ok": True, "url": f"ws://{self._address}/socket"})
        if method.startswith("conversations."):
            return web.json_response({"ok": True, "messages": self.under(request.query.get("ts"))})
        body = await request.json()
        if self.down or self.faults:
            self.refused += 1
            return (
                self.faults.popleft() if self.faults else web.Response(status=503, text="<html>Down</html>")
            )
        if self.rejected and self.rejected in body["text"]:
            return failure("invalid_blocks")
        if len(body["text"]) > 3000:
            return failure("msg_too_long")
        if method == "chat.postMessage":
            self.messages.append(message := body | {"ts": self._ts(), "versions": []})
        else:
            message = next((each for each in self.messages if each["ts"] == body["ts"]), None)
            if message is None:
                return failure("message_not_found")
            message |= body
        message["versions"].append(body["text"])
        if self.unconfirmed and method == "chat.postMessage":
            self.unconfirmed.popleft()()
            return web.Response(status=504)
        return web.json_response({"ok": True, "ts": message["ts"]})


def _is_card(message):
    return message["metadata"]["event_payload"]["key"].startswith("run_")


def failure(error, status=200, **headers):
    return web.json_response({"ok": False, "error": error}, status=status, headers=headers)
