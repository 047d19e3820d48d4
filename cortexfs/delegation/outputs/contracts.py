"""Driving a child until it has met its output contract."""

from collections.abc import Awaitable, Callable

from cortexfs.delegation.endings import spent_since
from cortexfs.delegation.events import RepairRequested
from cortexfs.delegation.execution import Execution
from cortexfs.delegation.outputs import progress, structured
from cortexfs.errors import CortexError, CostLimitError
from cortexfs.record.messages import Origin, UserMessage
from cortexfs.text import shorten

Drive = Callable[[], Awaitable[str]]


async def fulfil(execution: Execution, drive: Drive) -> object:
    """The delegation's output."""
    mode, assignment = execution.terms.output.mode, execution.assignment
    output: object
    if mode == "structured":
        output = await _structured(execution, drive)
    elif (reply := await drive()) and assignment.profile.backend != "api" and assignment.role != "primary":
        output = shorten(reply, progress.OUTPUT_LIMIT)
    else:
        output = (
            progress.summary_of(assignment.run.tree, execution.record, reply) if mode == "summary" else reply
        )
    check_cost(execution, finished=True)
    return output


def check_cost(execution: Execution, *, finished: bool = False) -> None:
    """No call starts at the ceiling, and output that went past it is discarded."""
    if (ceiling := execution.terms.max_cost) is not None:
        now, before = spent_since(execution.assignment.run.tree, execution.record)
        spent = now.capped - before.capped
        if spent > ceiling or (spent == ceiling and not finished):
            raise CostLimitError(
                f"It spent ${spent}, and its `maxCost` is ${ceiling}. Its output is discarded."
            )


async def _structured(execution: Execution, drive: Drive) -> object:
    record = execution.record
    while True:
        if record.submitted is None:
            await drive()
        if record.submitted and not record.submitted.faults:
            return record.submitted.value
        complaint = structured.complaint(record.submitted)
        if record.repairs >= execution.terms.output.max_repair_turns:
            raise CortexError(
                f"There is no valid structured result after {record.repairs} repair turns. {complaint}"
            )
        repair = UserMessage(f"{complaint}\n{structured.INSTRUCTION}", origin=Origin("repair"))
        execution.assignment.log.add(repair, RepairRequested(record.id))
