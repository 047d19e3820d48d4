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
from cortexfs.backends.programs.background import Background
from cortexfs.backends.programs.calls import ToolCalls
from cortexfs.backends.programs.draft import Draft
from cortexfs.backends.programs.drivers.acp import Acp
from cortexfs.backends.programs.drivers.base import Driver, SessionGoneError, Setup
from cortexfs.backends.programs.drivers.claude.driver import Claude
from cortexfs.backends.programs.drivers.codex import Codex
from cortexfs.backends.programs.drivers.opencode import Opencode
from cortexfs.backends.programs.drivers.pi.driver import Pi
from cortexfs.backends.programs.events import ProgramLinked, ProgramSessions
from cortexfs.backends.programs.meter import Meter
from cortexfs.backends.programs.prompt import is_reply
from cortexfs.backends.programs.recorder import Recorder
from cortexfs.backends.programs.run import ProgramRun
from cortexfs.backends.programs.supervisor import Supervisor
from cortexfs.backends.programs.tool_endpoint import ToolEndpoint
from cortexfs.backends.support import command_of, is_observed, is_opencode, problems
from cortexfs.config.definitions import Agent, PermissionRule
from cortexfs.config.profiles import Profile
from cortexfs.errors import CortexError
from cortexfs.home.lock import identity
from cortexfs.home.paths import Home
from cortexfs.providers.catalog import Catalog
from cortexfs.providers.transport import Http
from cortexfs.record.open_calls import close_open_calls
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
            return await self._run_program(turn, link)
        except SessionGoneError:
            return await self._run_program(turn, None)

    async def close(self) -> None:
        await self._http.close()

    async def _run_program(self, turn: Turn, link: ProgramLinked | None) -> str:
        driver, background, draft = _driver_for(turn.profile), Background(), Draft()
        calls = ToolCalls(turn, self._processes, background, draft)
        supervisor = Supervisor(turn, self._catalog, background)
        await calls.toolbox.open()
        async with AsyncExitStack() as stack:
            scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=self._scratch)))
            meter, resume = Meter(turn.log, turn.profile, self._catalog), link.handle if link else None
            setup = Setup(turn, calls, draft, meter, background, self._catalog, self._http, scratch, resume)
            if is_observed(turn.profile):
                recorder = Recorder(turn.log, turn.profile, self._http, self._catalog, supervisor)
                stack.push_async_callback(recorder.close)
                setup = replace(setup, recorder=await stack.enter_async_context(self._port.mount(recorder)))
            server = ToolEndpoint(calls.served(driver.native(turn)), calls.run)
            stack.push_async_callback(server.close)
            if server.tools:
                setup = replace(setup, tools=await stack.enter_async_context(self._port.mount(server)))
            place, seen = self._place(turn.profile), link.seen if link else 0
            return await ProgramRun(driver(setup), self._processes, supervisor, place, seen).run(server.start)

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
