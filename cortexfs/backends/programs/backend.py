"""The backend for every agent program. What differs between them is in their drivers."""

import shutil
import tempfile
from contextlib import AsyncExitStack
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from cortexfs.backends.base import Turn
from cortexfs.backends.checkup import require_ready
from cortexfs.backends.port import Port
from cortexfs.backends.programs.acp import Acp
from cortexfs.backends.programs.briefing import is_reply
from cortexfs.backends.programs.claude import Claude
from cortexfs.backends.programs.codex import Codex
from cortexfs.backends.programs.desk import Desk, close_open_calls
from cortexfs.backends.programs.driver import SERVER, Driver, SessionGoneError, Setup
from cortexfs.backends.programs.errands import Errands
from cortexfs.backends.programs.events import ProgramLinked, ProgramSessions
from cortexfs.backends.programs.meter import Meter
from cortexfs.backends.programs.opencode import Opencode
from cortexfs.backends.programs.pi import Pi
from cortexfs.backends.programs.recorder import Recorder
from cortexfs.backends.programs.sitting import Sitting
from cortexfs.backends.programs.watch import Watch
from cortexfs.backends.support import command_of, is_observed, is_opencode, problems
from cortexfs.config.definitions import Agent, PermissionRule
from cortexfs.config.profiles import Profile
from cortexfs.errors import CortexError
from cortexfs.home.lock import identity
from cortexfs.home.paths import Home
from cortexfs.providers.catalog import Catalog
from cortexfs.providers.transport import Http
from cortexfs.tools.processes import Processes


class ProgramBackend:
    def __init__(self, home: Home, processes: Processes, port: Port) -> None:
        self._home, self._processes, self._port = home, processes, port
        self._catalog = Catalog(home)
        self._http = Http()

    def check(self, profile: Profile, agent: Agent) -> None:
        require_ready(profile)
        _require_enforceable(profile, agent, ())
        for folder in agent.plugin_dirs:
            if not (self._home.root / Path(folder).expanduser()).exists():
                raise CortexError(f"The plugin folder {folder} of {agent.name} is not in {self._home.root}.")

    async def run(self, turn: Turn) -> str:
        if turn.site.workspace is None:
            raise CortexError(f"{turn.agent.name} runs on an agent program, which needs a workspace.")
        _require_enforceable(turn.profile, turn.agent, turn.toolbox.gate.rules)
        close_open_calls(turn.log)
        last = turn.log.history()[-1]
        if is_reply(last) or turn.is_over():
            return last.text if is_reply(last) else ""
        turn.check_budget()
        turn.take_mail()
        link = turn.log.tree.state(ProgramSessions).links.get((turn.log.session, self._place(turn.profile)))
        try:
            return await self._sit(turn, link)
        except SessionGoneError:
            return await self._sit(turn, None)

    async def close(self) -> None:
        await self._http.close()

    async def _sit(self, turn: Turn, link: ProgramLinked | None) -> str:
        driver, errands = _driver_for(turn.profile), Errands()
        desk, watch = Desk(turn, self._processes, errands), Watch(turn, self._catalog, errands)
        await desk.toolbox.open()
        async with AsyncExitStack() as stack:
            scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=self._scratch)))
            meter = Meter(turn.log, turn.profile, self._catalog)
            setup = Setup(turn, desk, meter, errands, self._catalog, scratch, link.handle if link else None)
            if is_observed(turn.profile):
                recorder = Recorder(turn.log, turn.profile, self._http, self._catalog, watch)
                stack.push_async_callback(recorder.close)
                setup = replace(setup, recorder=await stack.enter_async_context(self._port.mount(recorder)))
            if tools := desk.served(driver.native(turn)):
                from cortexfs.backends.programs.mcp import serving, tool_server

                server = serving(self._port, tool_server(SERVER, tools, desk.run))
                setup = replace(setup, tools=await stack.enter_async_context(server))
            place, seen = self._place(turn.profile), link.seen if link else 0
            return await Sitting(driver(setup), self._processes, watch, place, seen).run()

    def _place(self, profile: Profile) -> str:
        account = "key" if is_observed(profile) else "login"
        return f"{profile.backend} {Path(command_of(profile)[0]).name} {account} {identity(self._home)}"

    @cached_property
    def _scratch(self) -> Path:
        folder = self._home.run / "programs"
        if folder.exists():
            shutil.rmtree(folder)  # What an owner that was killed left behind.
        folder.mkdir(mode=0o700, parents=True)
        return folder


def _driver_for(profile: Profile) -> type[Driver]:
    drivers: dict[str, type[Driver]] = {"claude": Claude, "codex": Codex, "pi": Pi, "acp": Acp}
    return Opencode if is_opencode(profile) else drivers[profile.backend]


def _require_enforceable(profile: Profile, agent: Agent, rules: tuple[PermissionRule, ...]) -> None:
    for problem in problems(profile, agent, rules):
        if problem.error:
            raise CortexError(problem.message)
