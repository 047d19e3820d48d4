"""Finds the backend for a profile. Each is imported when first used, so a run pays only for its own."""

from cortexfs.backends.base import Backend
from cortexfs.backends.port import Port
from cortexfs.config.profiles import Profile
from cortexfs.home.paths import Home
from cortexfs.tools.processes import Processes


class Backends:
    def __init__(self, home: Home, processes: Processes, port: Port) -> None:
        self._home = home
        self._processes = processes
        self._port = port
        self._loop: Backend | None = None
        self._programs: Backend | None = None

    def get(self, profile: Profile) -> Backend:
        if profile.backend == "api":
            if self._loop is None:
                from cortexfs.backends.loop.backend import LoopBackend

                self._loop = LoopBackend(self._home)
            return self._loop
        if self._programs is None:
            from cortexfs.backends.programs.backend import ProgramBackend

            self._programs = ProgramBackend(self._home, self._processes, self._port)
        return self._programs

    async def close(self) -> None:
        for backend in filter(None, (self._loop, self._programs)):
            await backend.close()
