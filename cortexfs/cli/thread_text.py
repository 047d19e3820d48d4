"""Threads as text."""

from cortexfs.cli.answer import print_question
from cortexfs.cli.output import (
    duration,
    echo,
    fields,
    local_time,
    note,
    one_line,
    print_changes,
    table,
)
from cortexfs.reports.phrases import cost, spend, usd, verdict
from cortexfs.reports.threads import StepView, ThreadRow, ThreadView
from cortexfs.runtime.api.threads import AgentChoice, Changed, Diff, TemplateChoice, Undone
from cortexfs.text import shorten


def standing(thread: ThreadRow | ThreadView) -> str:
    return verdict(thread.status, thread.waiting_for or thread.stop_reason, thread.approved)


def print_list(rows: list[ThreadRow]) -> None:
    table(
        ["id", "status", "template", "steps", "cost", "started", "message"],
        [
            (
                row.id,
                standing(row),
                row.template_name,
                row.step_count,
                cost(row.total_cost_usd, row.known_cost_usd, row.historical_usd, row.historical_unknown),
                local_time(row.created_at),
                row.user_message,
            )
            for row in rows
        ],
        empty='No threads. Start one with: cortexfs thread run coder-review "what to do"',
    )


def print_status(view: ThreadView) -> None:
    worktree = view.workspace.worktree if view.workspace else None
    fields(
        {
            "Thread": view.id,
            "Status": standing(view),
            "Note": view.note,
            "Template": view.template_name,
            "Message": one_line(view.user_message),
            "Started": local_time(view.created_at),
            "Spent": spend(view.accounting),
            "Session": view.session_id,
            "Artifact": view.artifact_path,
            "Branch": worktree and worktree.branch,
            "Changes": "undone" if view.undone else "landed" if view.landed else None,
            "Forked from": view.forked_from,
            "Children": ", ".join(view.children),
            "Unread": "\n".join(map(one_line, view.metadata.pending_messages)),
            "Warnings": "\n".join(view.warnings),
        }
    )
    if view.steps:
        echo()
        table(["step", "agent", "status", "time", "cost", "output"], map(_step_row, view.steps))
    for asked in view.questions:
        echo()
        print_question(asked.id, asked.question.kind, asked.question.text, asked.question.options)
    if view.gate and view.wait and view.wait.question:
        echo()
        print_question(view.gate, "approval", view.wait.question, ())


def _step_row(step: StepView) -> tuple[object, ...]:
    who = f"{step.agent}:{step.stage}" if step.stage else step.agent
    if step.duration_ms is None:
        return (step.step, who, step.status, None, None, None)
    return (step.step, who, step.status, duration(step.duration_ms / 1000), usd(step.cost_usd), step.output)


def print_diff(changes: Diff) -> None:
    print_changes(changes.diff, changes.gaps, empty=f"{changes.id} changed nothing.")


def print_undone(done: Undone) -> None:
    if done.paths or not (done.gaps or done.ignored):
        print_paths("Undid", done)
    if done.set_aside:
        note(f"The files that were removed or replaced are in {done.set_aside}")
    if done.ignored:
        note(
            f"These ignored files have changed, and stay as they are: {shorten(', '.join(done.ignored), 400)}"
        )
    for gap in done.gaps:
        note(gap, color="yellow")


def print_paths(deed: str, changed: Changed) -> None:
    for path in changed.paths:
        echo(path)
    count = len(changed.paths)
    note(f"{deed} the changes to {count} file{'s' * (count != 1)}." if count else "There were no changes.")


def print_agents(agents: list[AgentChoice]) -> None:
    rows = [(each.name, each.profile, ", ".join(each.stages) or None, each.description) for each in agents]
    table(["name", "profile", "stages", "description"], rows, empty="No agent loads.")


def print_templates(templates: list[TemplateChoice]) -> None:
    rows = [(each.name, ", ".join(each.agents), each.description) for each in templates]
    table(["name", "agents", "description"], rows, empty="No template loads.")
