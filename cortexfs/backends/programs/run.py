"""One run of an agent program, from its start to the end of its turn."""

import asyncio
from collections.abc import Callable
from typing import Any

from cortexfs.backends.programs.background import TurnOver
from cortexfs.backends.programs.drivers.base import Driver, Steerable
from cortexfs.backends.programs.drivers.channel import Channel
from cortexfs.backends.programs.events import ProgramLinked, ProgramStarted
from cortexfs.backends.programs.faults import LEFT_UNFINISHED, error_for
from cortexfs.backends.programs.meter import Status
from cortexfs.backends.programs.prompt import catch_up, prompt_of
from cortexfs.backends.programs.recorder import direct_variables
from cortexfs.backends.programs.supervisor import Supervisor
from cortexfs.backends.support import TITLES, command_of
from cortexfs.providers.attachments import Content, shown
from cortexfs.providers.faults import Fault
from cortexfs.record.ids import new_id
from cortexfs.record.messages import AssistantMessage, Attachment
from cortexfs.record.open_calls import close_open_calls, closing_results
from cortexfs.tools.capture import Capture
from cortexfs.tools.processes import Child, Processes

START_SECONDS = 120
GRACE_SECONDS = 3
"""How long a program gets to end its turn when asked, and then to save its session and exit."""


class ProgramRun:
    def __init__(
        self, driver: Driver, processes: Processes, supervisor: Supervisor, place: str, seen: int
    ) -> None:
        self._driver, self._processes, self._supervisor = driver, processes, supervisor
        self._place, self._seen = place, seen
        self._turn, self._background, self._meter = driver.turn, driver.setup.background, driver.setup.meter
        self._log = driver.turn.log
        self._observed = driver.setup.recorder is not None
        self._talk: asyncio.Task[Fault | None] | None = None
        self._steered_at: int | None = None
        self._length = len(self._log.history())
        driver.tool_calls.before_next_call = self._before_next_call

    async def run(self, meanwhile: Callable[[], None]) -> str:
        """`meanwhile` is what we have to get ready, which is done while the program starts."""
        driver, log, backend = self._driver, self._log, self._turn.profile.backend
        started = ProgramStarted(
            new_id("prog"), log.session, log.run, backend, self._observed, driver.setup.resume
        )
        log.tree.commit(started)
        child, capture = await self._start(), Capture(log, started.id)
        driver.channel = Channel(TITLES[backend], child, capture, log.tree.secrets)
        listening = asyncio.create_task(self._listen())
        status: Status = "cancelled"
        try:
            reply = await self._converse(meanwhile)
            status = "ok"
        except asyncio.CancelledError:
            if self._talk and not self._talk.done() and not closing_results(log):
                self._meter.broke_off()  # No tool is at work, so the model is. Programs report no such call.
            raise
        except Exception:
            status = "failed"
            raise
        finally:
            try:
                await self._wind_down(child)
            finally:
                code = await child.stop()
                await listening
                await self._background.close()
                capture.finish(code)
                self._settle(status)
        return reply

    async def _start(self) -> Child:
        profile, launch = self._turn.profile, self._driver.launch()
        extra = [
            word
            for flag, value in profile.extra_option.items()
            if value not in (None, False)
            for word in ([flag] if value is True else [flag, str(value)])
        ]
        return await self._processes.start(
            [*command_of(profile), *launch.arguments, *extra],
            owner=self._log.session,
            cwd=self._turn.site.directory,
            env={
                **direct_variables(),
                **self._turn.site.env,
                **launch.env,
                **profile.extra_env,
            },
        )

    async def _listen(self) -> None:
        try:
            await self._driver.channel.listen(self._driver.hear, self._driver.is_chunk)
        except Exception as error:  # noqa: BLE001 - The turn raises it.
            self._background.halt(error)

    async def _converse(self, meanwhile: Callable[[], None]) -> str:
        opening = self._background.spawn(self._driver.open())
        await asyncio.sleep(0)  # The program gets its first message before we keep the loop busy.
        meanwhile()
        if not await self._unless_halted(opening, START_SECONDS):
            raise error_for(
                self._turn.profile, Fault("unavailable", f"it did not start in {START_SECONDS} seconds")
            )
        prompt = catch_up(self._log.history(), self._seen, self._show)
        if not self._observed:
            if self._turn.capped:
                self._meter.require_price()
            self._meter.open(len(prompt.text))
        await self._log.tree.sync()
        self._talk = asyncio.create_task(self._driver.converse(prompt))
        try:
            await self._unless_halted(self._talk, None)
            unfinished = LEFT_UNFINISHED if self._driver.draft.is_cut_off else None
            if fault := self._supervisor.explain(self._talk.result()) or unfinished:
                raise error_for(self._turn.profile, fault)
        except (TurnOver, *self._supervisor.MODEL_ERRORS):
            if not self._turn.is_over():
                raise
        await self._background.close()
        close_open_calls(self._log)
        reply = AssistantMessage(self._driver.draft.take())
        self._log.add(reply)
        return self._log.tree.secrets.mask(reply.text)

    async def _unless_halted(self, task: asyncio.Task[Any], seconds: float | None) -> bool:
        halted = self._background.halted
        either: list[asyncio.Future[Any]] = [task, halted]
        await asyncio.wait(either, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
        if halted.done():
            raise halted.result()
        if task.done():
            task.result()
        return task.done()

    async def _wind_down(self, child: Child) -> None:
        """Let the program report what it spent and save its session, so that it can go on from there."""
        self._background.halt(TurnOver())
        if self._talk and not self._talk.done():
            self._driver.interrupt()
        await self._background.close()
        if self._talk and (await asyncio.wait([self._talk], timeout=GRACE_SECONDS))[0]:
            child.stdin.close()
            await asyncio.wait([child.ended], timeout=GRACE_SECONDS)

    def _settle(self, status: Status) -> None:
        talk, log = self._talk, self._log
        if talk is None:
            self._meter.close("failed", complete=True, fruitless=True)
            return
        # A task that is done cannot be cancelled.
        complete = not talk.cancel() and talk.exception() is None
        if self._observed and status == "ok" and not self._supervisor.attempts:
            self._meter.open(0)  # The program took its own way to a model.
        close_open_calls(log)
        length = len(log.history())
        fruitless = length == self._length
        self._meter.close(status, complete=complete, fruitless=fruitless)
        if complete and self._driver.handle and not fruitless:
            # Mail that was sent into a turn which then failed may never have reached the model.
            seen = length if status == "ok" else self._steered_at or length
            log.tree.commit(ProgramLinked(log.session, self._place, self._driver.handle, seen))

    def _before_next_call(self) -> None:
        if not self._observed:
            self._turn.check_budget()
        length = len(self._log.history())
        if isinstance(self._driver, Steerable) and self._turn.take_mail():
            self._steered_at = length
            self._driver.steer(prompt_of(self._log.history()[length:], self._show))

    def _show(self, attachment: Attachment) -> Content:
        return shown(self._log, attachment)
