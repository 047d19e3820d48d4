"""One call to a model: as many attempts as it takes, each within budget and recorded before it leaves."""

import asyncio
import random
from collections.abc import Awaitable, Callable

from msgspec.structs import replace

from cortexfs.backends.base import Turn
from cortexfs.config.profiles import Profile
from cortexfs.errors import CortexError, LimitReachedError, ModelUnavailableError
from cortexfs.providers.address import Address, address_of
from cortexfs.providers.attempt import Attempt, Call, Outcome
from cortexfs.providers.catalog import Catalog
from cortexfs.providers.faults import Fault
from cortexfs.providers.parser import Reply
from cortexfs.providers.scripted import Player
from cortexfs.providers.transport import Http
from cortexfs.record.ids import new_id
from cortexfs.record.log import SessionLog
from cortexfs.record.messages import AssistantMessage
from cortexfs.record.secrets import StreamMasker

CHAT = "chat"

_FIRST_PAUSE, _GROWTH, _LONGEST_PAUSE = 0.25, 2.5, 30.0

Send = Callable[[Attempt, Callable[[str], None]], Awaitable[Outcome]]


class ContextOverflowError(CortexError):
    """The request does not fit the model's context window."""


class StaleReasoningError(CortexError):
    """The provider no longer takes reasoning that it wrote, because what came before it has changed."""


class MediaRefusedError(ModelUnavailableError):
    """The model takes no images, or not one of those in the conversation."""


class Caller:
    def __init__(self, http: Http, catalog: Catalog) -> None:
        self._http = http
        self._catalog = catalog
        self._addresses: dict[tuple[str | None, ...], Address] = {}

    def address(self, profile: Profile) -> Address:
        key = (profile.api, profile.base_url, profile.api_key_env)
        if key not in self._addresses:
            self._addresses[key] = address_of(profile)
        return self._addresses[key]

    async def call(
        self, turn: Turn, profile: Profile, body: bytes, purpose: str = CHAT, *, may_be_empty: bool = True
    ) -> Outcome:
        """The attempt that succeeded. Its event is for the caller to commit; the others are committed."""
        log = turn.log
        send, url = self._route(turn, profile, body, purpose)
        model, api = profile.model or "scripted", profile.api or ""
        call = Call(new_id("call", 12), profile.name, model, api, self._catalog.rates(profile), url, purpose)
        retries = 0
        while True:
            turn.check_budget()
            outcome = await _attempt(log, Attempt(log, call, body), send, live=purpose == CHAT)
            if not (fault := outcome.fault or _unusable(outcome.reply, may_be_empty)):
                return outcome
            log.tree.commit(outcome.event)
            if not _worth_retrying(fault) or retries >= profile.max_retries:
                raise _error(replace(fault, message=log.tree.secrets.mask(fault.message)), call, retries + 1)
            pause = min(_FIRST_PAUSE * _GROWTH**retries, _LONGEST_PAUSE) * random.uniform(0.75, 1)
            await asyncio.sleep(max(pause, fault.retry_after or 0))
            retries += 1

    def _route(self, turn: Turn, profile: Profile, body: bytes, purpose: str) -> tuple[Send, str | None]:
        if profile.api == "scripted":
            site, speaker = turn.site, turn.agent.name if purpose == CHAT else purpose
            player = Player(turn.log.tree, site.home.root / (profile.script or ""), speaker, _variables(turn))
            return player.play, None
        address = self.address(profile)
        return (lambda attempt, hear: self._http.post(address, body, attempt, hear)), address.shown


async def _attempt(log: SessionLog, attempt: Attempt, send: Send, *, live: bool) -> Outcome:
    masker = StreamMasker(log.tree.secrets)

    def hear(text: str) -> None:
        if live and (safe := masker.feed(text.encode())):
            log.stream(safe.decode(errors="replace"))

    try:
        outcome = await send(attempt, hear)
    except asyncio.CancelledError:
        log.tree.commit(attempt.finish("cancelled", sent=attempt.departed, cancelled=True).event)
        raise
    if outcome.fault is None and (held := masker.flush()):
        log.stream(held.decode(errors="replace"))
    return outcome


def _variables(turn: Turn) -> dict[str, str]:
    site = turn.site
    artifacts = [path for path in site.write if path.name == "artifact.md"]
    if thread := site.env.get("CORTEX_THREAD_ID"):
        artifacts.append(site.home.thread_folders / thread / "artifact.md")
    places = {"workspace": site.workspace, "artifactPath": artifacts[0] if artifacts else None}
    return {name: str(path) for name, path in places.items() if path}


def _unusable(reply: Reply, may_be_empty: bool) -> Fault | None:
    """What is wrong with a reply that arrived whole, and was paid for."""
    message = AssistantMessage(reply.parts)
    if reply.stop == "refusal":
        return Fault("rejected", f"the model refused. {message.text}".strip())
    if reply.stop == "end" and not (may_be_empty or message.text.strip() or message.calls):
        return Fault("transient", "the reply was empty")
    return None


def _worth_retrying(fault: Fault) -> bool:
    return fault.kind == "transient" and (fault.retry_after or 0) <= _LONGEST_PAUSE


def _error(fault: Fault, call: Call, attempts: int) -> CortexError:
    where = f"The profile {call.profile!r} ({call.model}{f' at {call.url}' if call.url else ''})"
    said = fault.message.rstrip(".")
    if fault.kind == "limit" or (fault.kind == "transient" and not _worth_retrying(fault)):
        return LimitReachedError(f"{where} is at a limit: {said}.", fault.retry_after)
    match fault.kind:
        case "overflow":
            return ContextOverflowError(
                f"{where} cannot take a conversation this long: {said}. Shorten the message, start a new "
                "session, or use a model with a larger context window."
            )
        case "media":
            return MediaRefusedError(f"{where} refused an attachment: {said}.")
        case "unavailable":
            return ModelUnavailableError(
                f"{where} was turned away: {said}. Check its key, model and baseUrl in config/profiles.json."
            )
        case "transient":
            return ModelUnavailableError(f"{where} gave no reply in {attempts} attempt(s): {said}.")
    return (StaleReasoningError if fault.kind == "stale" else CortexError)(f"{where} failed: {said}.")
