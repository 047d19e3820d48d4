"""Tokens and cost."""

from datetime import datetime
from typing import Annotated

from msgspec import Meta

from cortexfs.home.model import Model
from cortexfs.home.paths import Home
from cortexfs.reports import run_stats as runs
from cortexfs.reports import stats
from cortexfs.runtime.operations import ById, direct


class Period(Model, frozen=True):
    since: Annotated[datetime, Meta(tz=True)] | None = None


class Pair(Model, frozen=True):
    a: str
    b: str


@direct("GET", "/v1/stats")
def home_stats(home: Home, request: Period) -> stats.HomeStats:
    """Sum the Home's spend, in all and by day, project, agent and model."""
    return stats.home_stats(home, request.since)


@direct("GET", "/v1/stats/runs/{id}")
def run_stats(home: Home, request: ById) -> runs.RunStats:
    """Sum the spend of a run with its descendants, or of all the runs of a thread or session."""
    return runs.run_stats(home, request.id)


@direct("GET", "/v1/stats/compare")
def compare_runs(home: Home, request: Pair) -> runs.Comparison:
    """Set two runs side by side, with the configuration and starting context that differed."""
    return runs.compare(home, request.a, request.b)
