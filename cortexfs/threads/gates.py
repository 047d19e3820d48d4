"""The two things that a transition can ask beyond a step's text: a command, and a person."""

from cortexfs.text import shorten
from cortexfs.threads.events import Check, CheckRun, PersonDecided
from cortexfs.threads.job import Job
from cortexfs.threads.notices import read_decision
from cortexfs.threads.transitions import RunCommand
from cortexfs.tools.base import Person, Question
from cortexfs.tools.safety.confinement import confinement_for
from cortexfs.tools.safety.sandbox import run_confined

SHOWN_OUTPUT = 20_000


async def run_check(job: Job, wanted: RunCommand) -> None:
    """The command runs the agents' code, so it is confined as their own commands are."""
    library, site, processes = job.run.config.current, job.site, job.services.processes
    folder = site.workspace or job.services.home.thread_folders / job.thread.id
    confinement = confinement_for(site, library.settings, library.workspace_settings(site.project or folder))
    await job.tree.sync()
    try:
        finished = await run_confined(
            confinement,
            processes,
            f"exec 2>&1\n{wanted.command}",
            owner=job.thread.id,
            cwd=folder,
            timeout=wanted.timeout_ms / 1000,
            env=site.env,
        )
    finally:
        await processes.end(job.thread.id)
    output = shorten(job.tree.secrets.mask(finished.stdout + finished.stderr), SHOWN_OUTPUT)
    check = Check(wanted.command, None if finished.timed_out else finished.code, output)
    job.tree.commit(CheckRun(job.thread.id, check))


async def ask_approval(job: Job, person: Person, prompt: str) -> None:
    text = f"{job.thread.output}\n\n{prompt}\nAnswer `approve`, or say what must change.".lstrip()
    answer = await person.ask(Question("question", text, ("approve", "reject")))
    if job.thread.round.decision is None:
        job.tree.commit(PersonDecided(job.thread.id, read_decision(answer.text)))
