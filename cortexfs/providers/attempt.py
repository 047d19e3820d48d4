"""One request and its response, turned into the ledger's events. Our loop and the recorder both use it."""

from collections.abc import Mapping

import msgspec

from cortexfs.providers.anthropic.parser import AnthropicParser
from cortexfs.providers.auxiliary import AuxiliaryParser
from cortexfs.providers.chat.parser import ChatParser
from cortexfs.providers.faults import Fault, http_fault
from cortexfs.providers.parser import Parser, Part, Reply
from cortexfs.providers.prices import NOT_SERVED, Rates, cost_of, guess_cost, guess_tokens
from cortexfs.providers.responses.parser import ResponsesParser
from cortexfs.record.attempts import AttemptFinished, AttemptStarted, Billing
from cortexfs.record.bodies import BodyRef
from cortexfs.record.ids import new_id
from cortexfs.record.log import SessionLog
from cortexfs.record.messages import ToolCall

MAX_RESPONSE_BYTES = 64 << 20

_PARSERS: dict[str, type[Parser]] = {
    "openai-chat": ChatParser,
    "scripted": ChatParser,
    "anthropic": AnthropicParser,
    "openai-responses": ResponsesParser,
}
_SAFE_HEADERS = (
    "retry-after",
    "request-id",
    "x-request-id",
    "x-ratelimit-",
    "anthropic-ratelimit-",
    "openai-model",
)
_GATEWAY_TIMEOUTS = (504, 524)
"""The model may have done the work behind the gateway that gave up."""


def parser_for(api: str, model: str = "") -> Parser:
    return _PARSERS.get(api, AuxiliaryParser)(model)


class Call(msgspec.Struct, frozen=True):
    """One logical inference, however many attempts it takes."""

    id: str
    profile: str
    model: str
    api: str
    rates: Rates | None
    url: str | None = None
    purpose: str = "chat"
    billing: Billing = "api"


class Outcome(msgspec.Struct, frozen=True):
    event: AttemptFinished
    """Not yet committed, so that it can share a line with the message that it paid for."""
    reply: Reply
    fault: Fault | None


class Attempt:
    """Creating one records its start. `depart` makes that durable, and comes before the request leaves."""

    def __init__(self, log: SessionLog, call: Call, body: bytes) -> None:
        self.id = new_id("att")
        self.departed = False
        self.received = 0
        self._tree, self._call, self._sent = log.tree, call, len(body)
        self._parser = parser_for(call.api, call.model)
        self._status: int | None = None
        self._headers: dict[str, str] = {}
        self._chunks: list[bytes] = []
        log.tree.commit(
            AttemptStarted(
                *(self.id, call.id, log.session, log.run, call.profile, call.model, call.api),
                delegation=log.delegation,
                purpose=call.purpose,
                billing=call.billing,
                url=call.url,
                request=log.tree.bodies.put_request(body, f"{log.session} {call.purpose}"),
                guess=guess_cost(call.rates, guess_tokens(len(body))),
            )
        )
        log.tree.expect_sync()

    async def depart(self) -> None:
        await self._tree.sync()
        self.departed = True

    @property
    def accepted(self) -> bool:
        return self._status is not None and 200 <= self._status < 300

    @property
    def settled(self) -> bool:
        """Whether further bytes could no longer change the outcome."""
        return self._parser.closed or self._parser.fault is not None or self.received > MAX_RESPONSE_BYTES

    def respond(self, status: int, headers: Mapping[str, str]) -> None:
        """The headers' names are in lower case."""
        self._status = status
        self._headers = {
            name: value
            for name, value in headers.items()
            if name.startswith(_SAFE_HEADERS) and value.isascii()
        }

    def feed(self, chunk: bytes) -> str:
        """Take the next bytes of the response, and return the text that they add to the reply."""
        self.received += len(chunk)
        if self.received > MAX_RESPONSE_BYTES:
            return ""
        self._chunks.append(chunk)
        return self._parser.feed(chunk) if self.accepted else ""

    def finish(self, broken: str | None = None, *, sent: bool = True, cancelled: bool = False) -> Outcome:
        """`broken` says how the connection failed, and `sent` is false if it was never made."""
        body, reply = b"".join(self._chunks), self._parser.finish()
        fault = self._fault(body, reply, broken)
        turned_away = self._status is not None and not self.accepted and self._status not in _GATEWAY_TIMEOUTS
        texts = [part.arguments if isinstance(part, ToolCall) else part.text for part in reply.parts]
        if turned_away or not sent:
            cost = NOT_SERVED
        else:
            guessed = guess_tokens(self._sent, sum(map(len, texts)))
            cost = cost_of(reply.usage, self._call.rates, guessed, self._call.billing)
        response, gap = self._store(body, reply.parts, "".join(texts))
        event = AttemptFinished(
            self.id,
            "ok" if fault is None else "cancelled" if cancelled else "failed",
            cost,
            reply.usage.tokens if reply.usage else None,
            reply.usage.raw if reply.usage else None,
            self._status,
            self._headers or None,
            response,
            fault.message if fault and not cancelled else None,
            gap,
        )
        return Outcome(event, reply, fault)

    def _fault(self, body: bytes, reply: Reply, broken: str | None) -> Fault | None:
        if self._status is not None and not self.accepted:
            # A secret is masked before the message is shortened, which could cut it in two.
            return http_fault(self._status, self._headers, self._tree.secrets.mask_bytes(body))
        if self.received > MAX_RESPONSE_BYTES:
            return Fault("rejected", f"the response is larger than {MAX_RESPONSE_BYTES >> 20} MiB")
        if broken and (reply.stop is None or self._call.api not in _PARSERS):
            return Fault("transient", broken)
        return reply.fault

    def _store(self, body: bytes, parts: tuple[Part, ...], text: str) -> tuple[BodyRef | None, str | None]:
        if self._tree.secrets.mask(text) != text:
            # Spread over several events, a secret cannot be masked where it stands.
            gap = "The reply held a secret, so its masked parts are stored in place of the stream."
            return self._tree.bodies.put(msgspec.json.encode(parts)), gap
        cut = self.received > len(body)
        return (self._tree.bodies.put(body) if body else None), ("Only its start is stored." if cut else None)
