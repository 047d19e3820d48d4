"""`cortexfs replay`: what today's templates would have done with a recorded run."""

import click

from cortexfs.cli.completion import run_ids
from cortexfs.cli.invocation import Invocation, invoked
from cortexfs.cli.output import echo
from cortexfs.errors import Exit
from cortexfs.reports.phrases import counted
from cortexfs.runtime.api.replay import replay_run
from cortexfs.runtime.operations import ById
from cortexfs.threads.replay import Replay


@click.command()
@click.argument("run", shell_complete=run_ids)
@invoked
def replay(cli: Invocation, run: str) -> None:
    """Feed a recorded run's step results through today's templates.

    RUN is a run's or a thread's id. No model, tool or hook runs, and nothing is recorded.
    Exits 1 when the path differs.
    """
    result = cli.call(replay_run, ById(run))
    cli.show(result, _print)
    if not result.same_path:
        raise SystemExit(Exit.LIMIT)


def _print(result: Replay) -> None:
    for difference in result.differences:
        if difference.kind == "prompt":
            echo(f"The prompt of step {difference.step} ({difference.at}) differs:\n{difference.diff}\n")
        else:
            where = f"after step {difference.step} ({difference.at})" if difference.step else "at the start"
            echo(f"The path differs {where}:", color="yellow")
            echo(f"  recorded: {difference.recorded}\n  current:  {difference.current}")
    if result.same_path:
        prompts = "" if result.differences else ", with the same prompts"
        steps = f"all {result.steps} steps" if result.steps > 1 else counted(result.steps, "step")
        echo(f"{result.template} takes the same path through {steps}{prompts}.", color="green")
