"""Our own agent loop. It keeps no state of its own: each pass decides from the recorded history."""

from cortexfs.backends.base import Turn
from cortexfs.backends.loop import progress
from cortexfs.backends.loop.caller import Caller, ContextOverflowError, MediaRefusedError, StaleReasoningError
from cortexfs.backends.loop.compaction import Compactor
from cortexfs.backends.loop.instructions import Instructions
from cortexfs.backends.loop.requests import Requests
from cortexfs.config.definitions import Agent
from cortexfs.config.profiles import Profile
from cortexfs.home.paths import Home
from cortexfs.providers.catalog import Catalog
from cortexfs.providers.scripted import read_script
from cortexfs.providers.transport import Http
from cortexfs.record.conversation import MessageAdded
from cortexfs.record.open_calls import close_open_calls

_REPAIRS = 4


class LoopBackend:
    def __init__(self, home: Home, http: Http | None = None) -> None:
        self._home = home
        self._http = http or Http()
        self._catalog = Catalog(home)
        self._caller = Caller(self._http, self._catalog)
        self._requests = Requests()
        self._instructions = Instructions()

    def check(self, profile: Profile, agent: Agent) -> None:
        if profile.api == "scripted":
            read_script(self._home.root / (profile.script or ""))
        else:
            self._caller.address(profile)

    async def run(self, turn: Turn) -> str:
        system = self._instructions.system_prompt(turn)
        compactor = Compactor(turn, self._caller, self._catalog)
        since = len(turn.log.history())
        while True:
            history = turn.log.history()
            if calls := progress.unanswered(history):
                if progress.superseded(history):
                    close_open_calls(turn.log)
                elif any(result.ends_turn for result in await turn.toolbox.call_all(calls)):
                    return progress.reply_text(history)
            elif turn.is_over() or progress.finished(history):
                return progress.reply_text(history)
            else:
                progress.check_cut_offs(history, since, turn.profile)
                turn.take_mail()
                await compactor.keep_room()
                await self._ask(turn, system, compactor)

    async def close(self) -> None:
        await self._http.close()

    async def _ask(self, turn: Turn, system: str, compactor: Compactor) -> None:
        """Record the model's next reply, in one line with what it cost."""
        log = turn.log
        may_be_empty = turn.profile.api == "scripted" or not progress.owes_an_answer(log.history())
        for retries_left in range(_REPAIRS, -1, -1):
            try:
                body = self._requests.next_reply(turn, system)
                outcome = await self._caller.call(turn, turn.profile, body, may_be_empty=may_be_empty)
                break
            except ContextOverflowError:
                if not retries_left or not await compactor.make_room():
                    raise
            except MediaRefusedError:
                if not retries_left or not compactor.drop_media():
                    raise
            except StaleReasoningError:
                if not retries_left or not compactor.drop_reasoning():
                    raise
        messages = progress.messages_of(outcome, may_be_cut=turn.max_output_tokens is not None)
        log.tree.commit(outcome.event, *(MessageAdded(log.session, log.run, message) for message in messages))
