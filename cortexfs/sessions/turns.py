"""One turn of a session: on its profile, on a fallback, or after waiting for a limit to reset."""

from cortexfs.backends.base import Turn
from cortexfs.backends.registry import Backends
from cortexfs.backends.support import needs_price_first
from cortexfs.config.definitions import Agent
from cortexfs.config.profiles import Profile
from cortexfs.errors import CortexError, LimitReachedError, ModelUnavailableError
from cortexfs.home.paths import Home
from cortexfs.providers.catalog import Catalog
from cortexfs.sessions import inbox
from cortexfs.sessions.assignment import Assignment
from cortexfs.sessions.events import LimitWaitEnded, LimitWaitStarted, ProfileFellBack
from cortexfs.sessions.pauses import Pause, Pauses
from cortexfs.sessions.questions import Attendant
from cortexfs.tools.processes import Processes
from cortexfs.tools.safety.gate import Gate
from cortexfs.tools.toolbox import Toolbox


class Turns:
    def __init__(self, home: Home, backends: Backends, processes: Processes) -> None:
        self._catalog = Catalog(home)
        self._backends = backends
        self._processes = processes
        self._pauses = Pauses(home)

    def check(self, agent: Agent, profile: Profile, *, capped: bool) -> None:
        self._backends.get(profile).check(profile, agent)
        for each in filter(needs_price_first, (profile, *profile.fallback)) if capped else ():
            self._catalog.require_price(each)

    async def take(self, assignment: Assignment, preferred: Profile) -> str:
        chain = [preferred, *preferred.fallback]
        cause = ""
        while True:
            profile = next((each for each in chain if not self._pauses.current(each)), None)
            if profile is None:
                pauses = [pause for each in chain if (pause := self._pauses.current(each))]
                if pauses:
                    await _wait(assignment, min(pauses, key=lambda pause: pause.until))
                continue
            try:
                if profile is not preferred:
                    self._fall_back(assignment, profile, cause or f"{preferred.name} is at its limit")
                assignment.profile = profile
                reply = await self._run(assignment)
            except LimitReachedError as limit:
                cause = assignment.run.tree.secrets.mask(str(limit))
                self._pauses.begin(profile, limit, cause)
            except ModelUnavailableError as error:
                cause = str(error)
                chain.remove(profile)
                if not chain:
                    raise
            else:
                self._pauses.clear(profile)
                return reply

    def _fall_back(self, assignment: Assignment, profile: Profile, cause: str) -> None:
        try:
            self._backends.get(profile).check(profile, assignment.agent)
        except CortexError as error:
            raise ModelUnavailableError(
                f"{cause}\nIts fallback {profile.name} cannot run: {error}"
            ) from error
        assignment.run.tree.commit(
            ProfileFellBack(assignment.session, assignment.run.id, profile.name, cause)
        )

    async def _run(self, assignment: Assignment) -> str:
        run, log, profile = assignment.run, assignment.log, assignment.profile

        def take_mail() -> bool:
            if taken := inbox.take(log, starting=False):
                run.tree.commit(*taken)
            return bool(taken)

        def role_profile(role: str) -> Profile | None:
            name = run.settings.model_roles.get(role)
            return run.profile(name) if name else None

        gate = Gate(run.config, assignment.agent, assignment.site, Attendant(assignment))
        toolbox = Toolbox(
            gate,
            log,
            self._processes,
            run.settings,
            extra=assignment.tools,
            remove=assignment.removed,
            standard=profile.backend == "api",
        )
        await toolbox.open()
        turn = Turn(
            log,
            assignment.agent,
            profile,
            run.settings,
            assignment.site,
            toolbox,
            take_mail,
            assignment.check_budget,
            assignment.is_over,
            role_profile,
            assignment.max_output_tokens,
            assignment.capped,
        )
        return await self._backends.get(profile).run(turn)


async def _wait(assignment: Assignment, pause: Pause) -> None:
    tree = assignment.run.tree
    tree.commit(LimitWaitStarted(assignment.session, assignment.run.id, pause.until, pause.cause))
    await tree.sync()
    async with assignment.seat.vacated():
        await pause.wait()
    tree.commit(LimitWaitEnded(assignment.session))
