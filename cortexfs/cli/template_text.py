"""How the `template` commands print."""

from collections.abc import Iterable

from cortexfs.authoring.catalog import Detail, Entry
from cortexfs.authoring.diagram import Diagram, draw
from cortexfs.authoring.edits import Saved
from cortexfs.authoring.rehearsal import Rehearsal
from cortexfs.authoring.usage import References
from cortexfs.authoring.validation import Verdict
from cortexfs.cli.output import echo, fields, note, one_line, table
from cortexfs.config.definitions import Convergence, Template
from cortexfs.config.problems import Problem
from cortexfs.reports.phrases import usd

_COLORS = {"error": "red", "warning": "yellow", "+": "green", "-": "red", "@": "cyan"}


def entries(found: list[Entry]) -> None:
    def state(entry: Entry) -> str:
        if entry.errors:
            return _count(len(entry.errors), "error")
        return _count(len(entry.warnings), "warning") if entry.warnings else "ok"

    rows = [(e.kind, e.name, e.origin, state(e), e.errors[0] if e.errors else e.description) for e in found]
    table(["kind", "name", "origin", "state", "description"], rows, empty="There are no definitions.")


def detail(shown: Detail) -> None:
    fields(
        {shown.kind: shown.name, "origin": shown.origin, "path": shown.references.path, "hash": shown.hash}
    )
    echo(f"\n{shown.text.rstrip()}")
    if isinstance(template := shown.resolved, Template):
        echo()
        diagram(draw(template))
        echo()
        _readings(template)
    if shown.errors or shown.warnings:
        echo()
        _problems([*shown.errors, *shown.warnings])


def _readings(template: Template) -> None:
    readings = {
        "stop": "stop: approval ends the thread (converged); without it, the thread goes to `to`",
        "advance": "advance: approval goes on to `to`; without it, `from` repeats",
    }
    for rule in template.transitions:
        if isinstance(rule.condition, Convergence):
            echo(f"{rule.edge} is read as {readings[rule.condition.on_marker]}")
    cap = template.max_total_cost_usd
    echo(
        f"At most {_count(template.max_total_steps, 'step')}" + ("." if cap is None else f" and {usd(cap)}.")
    )


def diagram(shown: Diagram) -> None:
    for node in shown.nodes:
        echo(node.id + ("  (entry)" if node.id == shown.entry else ""), color="cyan")
        edges = [edge for edge in shown.edges if node.id in edge.sources]
        for edge in edges:
            others = " + ".join(source for source in edge.sources if source != node.id)
            label = ", ".join(filter(None, (others and f"with {others}", one_line(edge.label))))
            corner = "└" if edge is edges[-1] else "├"
            echo(f"  {corner}─{f' {label} ─' if label else ''}▶ {' + '.join(edge.targets)}")


def verdict(shown: Verdict) -> None:
    _problems([*shown.errors, *shown.warnings])
    fields(
        {
            "checked": ", ".join(map(str, shown.affected)),
            "live threads": ", ".join(t.id for t in shown.threads),
        }
    )
    counts = f"{_count(len(shown.errors), 'error')}, {_count(len(shown.warnings), 'warning')}."
    echo(counts if shown.errors or shown.warnings else "Valid.")


def references(shown: References) -> None:
    fields(
        {
            "path": shown.path,
            "made from": "\n".join(shown.uses),
            "used by": "\n".join(map(str, shown.dependents)) or "none",
            "live threads": "\n".join(f"{t.id}  {t.status} at {' + '.join(t.at)}" for t in shown.threads)
            or "none",
            "open tasks": "\n".join(f"{t.project}/{t.id}  {t.title}" for t in shown.tasks) or "none",
        }
    )
    for reason in shown.unreadable:
        note(f"Not searched: {reason}", color="yellow")


def saved(shown: Saved) -> None:
    for warning in shown.verdict.warnings:
        note(f"warning: {warning}", color="yellow")
    for name, digest in shown.hashes.items():
        echo(f"Saved {name}." if digest else f"Deleted {name}.")


def differences(found: list[dict[str, str]]) -> None:
    for line in (line for each in found for line in each["diff"].split("\n")):
        echo(line, color=_COLORS.get(line[:1]))
    if not found:
        note("No difference from the shipped files.")


def rehearsal(shown: Rehearsal) -> None:
    table(
        ["#", "step", "reply"],
        [(number, step.step, step.reply) for number, step in enumerate(shown.steps, 1)],
    )
    remark = f" ({shown.note})" if shown.note else ""
    echo(f"\nEnds with {shown.stop_reason}{remark}; a real run would exit {shown.exit_code}.")
    for mismatch in shown.mismatches:
        echo(f"Failed: {mismatch}", color="red")


def _problems(problems: Iterable[Problem]) -> None:
    for problem in problems:
        echo(f"{problem.severity}: {problem}", color=_COLORS[problem.severity])


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
