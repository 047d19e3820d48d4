"""What must hold after any faults. The Home's record is compared with what was seen from outside it."""

import re
from collections import Counter, defaultdict

from cortexfs.errors import DamageError
from cortexfs.record.attempts import AttemptFinished, AttemptStarted
from cortexfs.record.conversation import MessageAdded, ToolStarted
from cortexfs.record.messages import ToolMessage, UserMessage
from cortexfs.record.tree import JOURNAL, Tree
from cortexfs.sessions.state import Inboxes
from cortexfs.threads.artifact import Versions, read_artifact
from cortexfs.threads.events import StepFinished
from cortexfs.threads.state import Threads
from tests.chaos import crew
from tests.support.repositories import git


class Record:
    def __init__(self, home):
        self.trees = [Tree.read(journal.parent) for journal in home.sessions.glob(f"*/{JOURNAL}")]
        self.threads = [(tree, thread) for tree in self.trees for thread in tree.state(Threads)]

    def events(self, kind):
        return [event for tree in self.trees for event, _ in tree.scan(kind)]

    def messages(self, kind):
        return [event.message for event in self.events(MessageAdded) if isinstance(event.message, kind)]

    def pending(self):
        boxes = [box for tree in self.trees for box in tree.state(Inboxes).boxes.values()]
        return [mail for box in boxes for mail in box.values()]


def check(world, requests, *, finished):
    """Each violation, as a line that starts with the invariant's name."""
    try:
        record = Record(world.home)
    except DamageError as error:
        return [f"damage: {error}"]
    found = {"effects": effects(world, record), "notices": notices(world, record), "log": log(world)}
    if finished:
        found |= {"work": work(world, record), "ledger": ledger(world, record, requests)}
        found |= {"artifact": artifacts(world, record), "backlog": backlog(world, record)}
    return [f"{name}: {text}" for name, texts in found.items() for text in texts]


def effects(world, record):
    """A call runs once at most, and work is asked for again only after a result that says `interrupted`."""
    ran = Counter(world.effects.read_text().split())
    started = {event.call for event in record.events(ToolStarted)}
    results = Counter(message.call for message in record.messages(ToolMessage))
    yield from (f"{id} ran {count} times" for id, count in ran.items() if count > 1)
    yield from (f"{id} ran, and is not in the record" for id in ran.keys() - started)
    yield from (f"{id} has {count} results" for id, count in results.items() if count > 1)
    whole = [m.call for m in record.messages(ToolMessage) if m.call in ran and not crew.was_cut_off(m.text)]
    labels = Counter(re.fullmatch(crew.CALL_ID, id)[1] for id in whole)
    yield from (f"the work {label} was done {count} times" for label, count in labels.items() if count > 1)


def notices(world, record):
    """A lost notice shows as work that never ends. These are the doubled ones, and the user's messages."""
    said = [*record.messages(UserMessage), *record.pending()]
    told = Counter(each.origin.delegation for each in said if each.origin and each.origin.kind == "task")
    yield from (f"{id} was announced {count} times" for id, count in told.items() if count > 1)
    texts = Counter(each.text for each in said)
    for note, acknowledged in world.notes.items():
        if not acknowledged <= texts[note] <= 1:
            yield f"{note!r} arrived {texts[note]} times"
    prompts = [each.text.partition("cannot be completed yet")[0] for each in record.messages(UserMessage)]
    for name, count in Counter(re.findall(r"is done: job:(\w+)", "\n".join(prompts))).items():
        if count > 1 + (name == crew.REJECTED):
            yield f"the manager was told {count} times that {name} is done"


def log(world):
    yield from re.findall(r"^(?:\w+\.)*\w+(?:Error|Exception)\b.*", world.log.read_text(), re.MULTILINE)[:3]


def work(world, record):
    """All that was acknowledged has ended as it would have without faults."""
    listed = {row["id"] for row in world.command("thread", "list", "--all")}
    promised = {answer["threadId"] for answer in world.acknowledged.values() if "runId" in answer}
    yield from (f"{id} is not listed" for id in (promised | {t.id for _, t in record.threads}) - listed)
    for _, thread in record.threads:
        if thread.task:
            continue
        status = world.command("thread", "status", thread.id)
        path = [step["agent"] for step in status["steps"]]
        if thread.created.message == "work:panel":
            if (status["stopReason"], path) != ("converged", ["writer", *crew.REVIEWERS] * crew.DRAFTS):
                yield f"the panel ended as {status['stopReason']} after {path}"
        elif status["steps"][-1]["output"] != "All parts are in.":
            yield f"{thread.id} ended with {status['steps'][-1]['output']!r}"


def artifacts(world, record):
    """What a finished step wrote stays in the artifact, once."""
    for tree, thread in record.threads:
        versions = [step.artifact for step, _ in tree.scan(StepFinished)]
        written = {line for version in versions for line in _notes_in(Versions(tree).text(version))}
        if written:
            lines = Counter(_notes_in(read_artifact(world.home.root / thread.artifact_path)))
            yield from (
                f"{thread.id} has {line!r} {lines[line]} times" for line in written if lines[line] != 1
            )


def _notes_in(text):
    """By their form, not by lines: a power cut in mid-step can leave half a line for the next to join."""
    return [match[0] for match in re.finditer(crew.CALL_ID, text)]


def backlog(world, record):
    """One thread worked on each delivery of a task, and its last delivery is on the project's branch."""
    tasks = world.command("task", "list", "--all")
    if (texts := sorted(task["text"] for task in tasks)) != [
        *(f"job:{n}" for n in crew.SUBTASKS),
        "work:top",
    ]:
        yield f"the tasks are {texts}"
    worked = [thread for _, thread in record.threads if thread.task and thread.steps]
    yield from (f"{thread.id} is {thread.status}" for thread in worked if thread.status != "completed")
    threads = Counter(thread.task.id for thread in worked)
    for task in tasks:
        if threads[task["id"]] != 1 + (task["text"] == f"job:{crew.REJECTED}"):
            yield f"{task['text']} had {threads[task['id']]} threads"
    merged = git(world.workspace, "grep", "", "cortex/app", "--", "*.txt").replace("cortex/app:", "").split()
    if merged != [f"{name}.txt:{name}{'_again' * (name == crew.REJECTED)}" for name in crew.SUBTASKS]:
        yield f"the project's branch holds {merged}"
    if (world.home.meta / "history-pending.json").exists():
        yield "commits in the Home are still waiting"


def ledger(world, record, requests):
    """Each request that the server saw is an attempt, byte for byte, with its true cost or an unknown one."""
    served = {request.reply.headers["x-request-id"]: request for request in requests if request.reply}
    endings = {event.id: event for event in record.events(AttemptFinished)}
    unknown, tokens = defaultdict(int), 0
    for tree in record.trees:
        for started, _ in tree.scan(AttemptStarted):
            if (ended := endings.get(started.id)) is None:
                yield f"{started.id} was never closed"
                continue
            tokens += ended.tokens.input if ended.tokens else 0
            if request := served.pop((ended.headers or {}).get("x-request-id"), None):
                yield from _compare(ended, tree.body(started.request), request)
            elif ended.cost.unknown:
                unknown[_body(tree, started)] += 1
            elif ended.cost.estimated:
                yield f"{started.id} is charged for a request that the server never saw"
    for id, request in served.items():
        unknown[request.raw] -= 1
        if unknown[request.raw] < 0:
            yield f"request {id} is neither charged nor marked unknown"
    shown = world.command("stats")["accounting"]
    gaps = any(ended.cost.unknown for ended in endings.values())
    wanted = (len(endings), tokens, gaps)
    if (got := (shown["attempts"], shown["tokens"]["input"], shown["usd"]["total"] is None)) != wanted:
        yield f"stats gives attempts, input tokens and a gap as {got}, the journals as {wanted}"


def _body(tree, started):
    """None for a marked gap: a power cut may keep a line and lose its body, if the request had not left."""
    try:
        return tree.body(started.request)
    except DamageError:
        return None


def _compare(ended, body, request):
    usage = request.reply.usage
    if body != request.raw:
        yield f"{ended.id} does not hold the request that was sent"
    charged = request.reply.status == 200 and not ended.cost.unknown
    if charged and ended.cost.estimated * 10**6 != usage.input * 3 + usage.output * 15:
        yield f"{ended.id} costs {ended.cost.estimated} for {usage}"
