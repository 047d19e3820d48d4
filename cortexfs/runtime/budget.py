"""The daily budget: dispatched work makes no model call once the Home has been billed that much today."""

import asyncio
from datetime import datetime
from decimal import Decimal

from cortexfs.backlog.dispatch.host import DailyBudgetError
from cortexfs.record.accounting import ZERO, Ledger
from cortexfs.reports.stats import spent_since
from cortexfs.runtime.parts import Parts
from cortexfs.runtime.runs import RunHandle


class DailyBudget:
    def __init__(self, owner: Parts) -> None:
        self._owner = owner
        self._finished = ZERO
        self._offset: Decimal | None = None
        """Today's bill less this owner's running total, as last read from the records."""
        owner.runs.observers.append(self._observe)

    async def check(self) -> None:
        if self._budget() is not None:
            self._judge(self._running_total(), await asyncio.to_thread(self._billed_today))

    def _guard(self) -> None:
        """Before each model call. The records are read only if the running total says that it is time."""
        budget, total = self._budget(), self._running_total()
        if budget is not None and (self._offset is None or self._offset + total >= budget):
            self._judge(total, self._billed_today())

    def _judge(self, total: Decimal, billed: Decimal) -> None:
        self._offset = billed - total
        if (budget := self._budget()) is not None and billed >= budget:
            raise DailyBudgetError(
                f"Today's budget of ${budget} is used up (${billed:.2f} billed). "
                "Work goes on tomorrow, or when `dailyBudgetUsd` in settings.json is raised."
            )

    def _observe(self, handle: RunHandle) -> None:
        if handle.run_id not in self._owner.runs.active:
            self._finished += _billed_by(handle)
        elif handle.run.options.attendance == "dispatched":
            handle.run.guard = self._guard

    def _budget(self) -> Decimal | None:
        return self._owner.config.current.settings.daily_budget_usd

    def _running_total(self) -> Decimal:
        return sum(map(_billed_by, self._owner.runs.active.values()), self._finished)

    def _billed_today(self) -> Decimal:
        midnight = datetime.now().replace(hour=0, minute=0, second=0, microsecond=0).astimezone()
        return spent_since(self._owner.home, midnight).billed


def _billed_by(handle: RunHandle) -> Decimal:
    totals = handle.tree.state(Ledger).runs.get(handle.run_id)
    return totals.billed if totals else ZERO
