"""The channel protocol on slack-sdk: events arrive in Socket Mode, and posts go through the Web API."""

import asyncio
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import aiohttp
import msgspec
from slack_sdk.errors import SlackApiError
from slack_sdk.socket_mode.aiohttp import SocketModeClient
from slack_sdk.socket_mode.async_client import AsyncBaseSocketModeClient
from slack_sdk.socket_mode.request import SocketModeRequest
from slack_sdk.web.async_client import AsyncWebClient

from cortexfs.sessions.events import ReplyAnchor
from cortexfs.slack import markup
from cortexfs.slack.channel import Incoming, Post, RejectedError, UnavailableError
from cortexfs.text import safe

CANCEL, ANSWER = "cancel", "answer:"
"""The ids of our buttons. An answer's goes on with its text."""
CONNECT_SECONDS = 30
CHECK_SECONDS = 1
LONGEST_PAUSE_SECONDS = 60
CLOCK_SKEW_SECONDS = 120

_TYPED_BY_A_PERSON = (None, "thread_broadcast", "file_share")
# With a token that is wrong, posts wait for the restart that brings a right one.
_PASSING_ERRORS = frozenset(
    (
        *("ratelimited", "rate_limited", "internal_error", "fatal_error", "service_unavailable"),
        *("request_timeout", "invalid_auth", "not_authed", "token_revoked", "token_expired"),
        *("account_inactive", "missing_scope"),
    )
)

_log = logging.getLogger(__name__)


class Slack:
    def __init__(self, bot_token: str, app_token: str, base_url: str | None) -> None:
        self._app_token = app_token
        address = (base_url or AsyncWebClient.BASE_URL).rstrip("/") + "/"
        self._web = AsyncWebClient(bot_token, address, retry_handlers=[])

    def split(self, text: str) -> list[str]:
        return markup.split(safe(text))

    async def listen(self, accept: Callable[[Incoming], bool]) -> None:
        """Each connection gets a fresh address. Left to itself, the SDK tries an expired one for ever."""
        failures = 0
        while True:
            try:
                await self._hold_connection(accept)
                failures = 0
            except (SlackApiError, aiohttp.ClientError, TimeoutError) as error:
                pause = min(2**failures, LONGEST_PAUSE_SECONDS)
                _log.warning("Slack cannot be reached (%s). Trying again in %d s.", _cause(error), pause)
                failures += 1
                await asyncio.sleep(pause)

    async def _hold_connection(self, accept: Callable[[Incoming], bool]) -> None:
        async def receive(client: AsyncBaseSocketModeClient, request: SocketModeRequest) -> None:
            incoming = read_request(request.type, request.payload)
            if incoming is None or accept(incoming):
                await client.send_socket_mode_response({"envelope_id": request.envelope_id})

        client = SocketModeClient(self._app_token, web_client=self._web, auto_reconnect_enabled=False)
        client.socket_mode_request_listeners.append(receive)
        try:
            client.wss_uri = (await self._web.apps_connections_open(app_token=self._app_token))["url"]
            await asyncio.wait_for(client.connect(), CONNECT_SECONDS)  # type: ignore[no-untyped-call]
            _log.info("Connected to Slack.")
            await asyncio.sleep(CHECK_SECONDS)
            while await client.is_connected():
                await asyncio.sleep(CHECK_SECONDS)
        finally:
            await client.close()  # type: ignore[no-untyped-call]

    async def send(self, post: Post, replacing: str | None) -> str:
        text = markup.escape(post.text)
        content: dict[str, Any] = {"channel": post.channel, "text": text, "mrkdwn": False}
        content |= {"parse": "none", "link_names": False}
        if post.card or post.choices:
            content["blocks"] = _blocks(text, post)
        with _translated():
            if replacing:
                response = await self._web.chat_update(ts=replacing, **content)
            else:
                # Slack would fetch an address that a model wrote, with whatever the model put in it.
                content |= {"unfurl_links": False, "unfurl_media": False, "metadata": _metadata(post)}
                response = await self._web.chat_postMessage(thread_ts=post.topic, **content)
        return str(response["ts"])

    async def find(self, post: Post, since: float) -> str | None:
        """Slack takes no key against posting twice, so each message carries one that we can look for."""
        query: dict[str, Any] = {"channel": post.channel, "include_all_metadata": True, "limit": 200}
        query["oldest"] = str(int(since - CLOCK_SKEW_SECONDS))
        with _translated():
            try:
                if post.topic:
                    response = await self._web.conversations_replies(ts=post.topic, **query)
                else:
                    response = await self._web.conversations_history(**query)
            except SlackApiError as error:
                if _cause(error) == "missing_scope" or isinstance(_refusal(error), RejectedError):
                    _log.warning("Slack does not say if a post arrived (%s), so it is sent.", _cause(error))
                    return None
                raise
        messages: list[dict[str, Any]] = response.get("messages", [])
        ours = (each for each in messages if each.get("metadata") == _metadata(post))
        return next((str(each["ts"]) for each in ours), None)


@contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except SlackApiError as error:
        raise _refusal(error) from error
    except (aiohttp.ClientError, TimeoutError) as error:
        raise UnavailableError(_cause(error)) from error


def _metadata(post: Post) -> dict[str, Any]:
    return {"event_type": "cortexfs_post", "event_payload": {"key": post.key}}


def _blocks(text: str, post: Post) -> list[dict[str, Any]]:
    def label(words: str) -> dict[str, Any]:
        return {"type": "plain_text", "text": words, "emoji": False}

    def button(id: str, words: str, value: str | None) -> dict[str, Any]:
        return {"type": "button", "action_id": id, "text": label(words), "value": value}

    buttons = [button(ANSWER + choice.text, choice.label, post.asks) for choice in post.choices]
    if post.cancels:
        buttons.append(button(CANCEL, "Cancel", post.cancels))
    # Without `expand`, Slack would fold away the end of a command that it asks to allow.
    section = {"type": "section", "text": label(text), "expand": True}
    return [section, {"type": "actions", "elements": buttons}] if buttons else [section]


def _cause(error: Exception) -> str:
    if not isinstance(error, SlackApiError):
        return str(error) or type(error).__name__
    # For a body that is not JSON, the SDK gives aiohttp's response in place of its own.
    data = getattr(error.response, "data", None)
    return str(data.get("error") or "") if isinstance(data, dict) else ""


def _refusal(error: SlackApiError) -> Exception:
    cause, wait = _cause(error), error.response.headers.get("Retry-After", "")
    if cause and cause not in _PASSING_ERRORS and not wait:
        return RejectedError(cause)
    return UnavailableError(cause or "an answer that is not Slack's", int(wait) if wait.isdecimal() else None)


class _Named(msgspec.Struct):
    id: str


class _Message(msgspec.Struct):
    ts: str
    thread_ts: str | None = None
    channel: str = ""
    user: str = ""
    text: str = ""
    subtype: str | None = None
    bot_id: str | None = None


class _Authorization(msgspec.Struct):
    user_id: str = ""


class _Event(msgspec.Struct):
    team_id: str
    event: _Message
    authorizations: list[_Authorization] = []


class _Action(msgspec.Struct):
    action_id: str
    action_ts: str
    value: str = ""


class _Click(msgspec.Struct):
    team: _Named
    user: _Named
    channel: _Named
    message: _Message
    actions: list[_Action]


def read_request(kind: str, payload: dict[str, Any]) -> Incoming | None:
    """None for all but a person's message or a click on one of our buttons. Edits and bots start nothing."""
    try:
        if kind == "events_api" and payload.get("event", {}).get("type") in ("message", "app_mention"):
            return _said(msgspec.convert(payload, _Event))
        if kind == "interactive" and payload.get("type") == "block_actions":
            return _clicked(msgspec.convert(payload, _Click))
    except msgspec.ValidationError as error:
        _log.warning("An event from Slack is passed over: %s", error)
    return None


def _said(event: _Event) -> Incoming | None:
    message = event.event
    if message.bot_id or message.subtype not in _TYPED_BY_A_PERSON:
        return None
    text = message.text
    for each in event.authorizations:
        text = text.replace(f"<@{each.user_id}>", "")
    return Incoming(
        f"{message.channel}/{message.ts}",
        message.user,
        ReplyAnchor(message.channel, event.team_id, message.thread_ts or message.ts),
        markup.plain(text).strip(),
        overheard=message.thread_ts not in (None, message.ts) and text == message.text,
        has_files=message.subtype == "file_share",
        message=message.ts,
    )


def _clicked(click: _Click) -> Incoming | None:
    anchor = ReplyAnchor(click.channel.id, click.team.id, click.message.thread_ts or click.message.ts)
    for action in click.actions:
        key, user = f"{anchor.channel}/{action.action_ts}", click.user.id
        if action.action_id == CANCEL:
            return Incoming(key, user, anchor, f"!cancel {action.value}")
        if action.action_id.startswith(ANSWER) and action.value:
            return Incoming(key, user, anchor, action.action_id.removeprefix(ANSWER), answers=action.value)
    return None
