"""How many delegations run at once: for each agent, in all, and under memory pressure."""

import time
from collections.abc import Callable

from cortexfs.config.library import Config
from cortexfs.config.settings_file import from_layers
from cortexfs.delegation import memory
from cortexfs.home.model import Shape
from cortexfs.sessions.run import Run
from cortexfs.sessions.slots import Seat, Slots

PER_AGENT = 8
_MEASURED_FOR_SECONDS = 1.0


class AgentLoad(Shape, frozen=True):
    running: int
    queued: int


class Concurrency(Shape, frozen=True):
    configured: int | None
    environment: int | None
    effective: int
    memory_pressure_limit: int | None
    memory_pressure_reason: str | None
    source: str
    """Which of `default`, `config` and `environment` gives the maximum."""
    per_agent_limit: int
    per_agent: dict[str, AgentLoad]
    running: int
    queued: int


class Admission:
    def __init__(self, config: Config, measure: Callable[[], memory.Memory] = memory.measure) -> None:
        self._config = config
        self._measure = measure
        self._pressure: tuple[float, memory.Pressure | None] | None = None
        self.tasks = Slots(self._limit, PER_AGENT)
        self.workers = Slots(lambda _: config.current.settings.execution.agent_workers)

    def seat(self, run: Run, agent: str) -> Seat:
        return Seat(agent, (self.tasks, self.workers), run.clock)

    def root_seat(self, run: Run, agent: str) -> Seat:
        """A root session is nobody's delegation, so it needs only a worker."""
        return Seat(agent, (self.workers,), run.clock)

    def reconsider(self) -> None:
        """The limits may have changed."""
        self.tasks.reconsider()
        self.workers.reconsider()

    def report(self) -> Concurrency:
        layers = self._config.current.load_settings().require().layers
        values: dict[str, int] = {
            "environment" if origin.startswith("env:") else "config": (
                from_layers({origin: layer}).settings.cortex.max_concurrent_tasks
            )
            for origin, layer in layers.items()
            if "maxConcurrentTasks" in layer.get("cortex", {})
        }
        pressure, running, queued = self._current_pressure(), self.tasks.running, self.tasks.queued()
        return Concurrency(
            configured=values.get("config"),
            environment=values.get("environment"),
            effective=self._limit(memory.CRITICAL),
            memory_pressure_limit=pressure.limit if pressure else None,
            memory_pressure_reason=pressure.reason if pressure else None,
            source=next(reversed(values), "default"),
            per_agent_limit=PER_AGENT,
            per_agent={key: AgentLoad(running[key], queued[key]) for key in sorted(running + queued)},
            running=running.total(),
            queued=queued.total(),
        )

    def _limit(self, running: int) -> int:
        maximum = self._config.current.settings.cortex.max_concurrent_tasks
        # No pressure lowers the limit below CRITICAL, so light use never measures.
        pressure = self._current_pressure() if running >= memory.CRITICAL else None
        return min(maximum, pressure.limit) if pressure else maximum

    def _current_pressure(self) -> memory.Pressure | None:
        now = time.monotonic()
        if self._pressure is None or now - self._pressure[0] >= _MEASURED_FOR_SECONDS:
            self._pressure = (now, memory.classify(self._measure()))
        return self._pressure[1]
