"""What a listed user's message does. Each command gives the text to answer with, or none if a run reports."""

import asyncio
from pathlib import Path
from typing import TYPE_CHECKING

from cortexfs.errors import CortexError, NotFoundError
from cortexfs.reports.phrases import cost, spend, usd, verdict
from cortexfs.reports.threads import ThreadRow, ThreadView, list_threads, thread_status
from cortexfs.runtime.api.questions import OpenQuestion, open_in
from cortexfs.runtime.api.threads import list_agents, list_templates
from cortexfs.runtime.operations import Nothing
from cortexfs.sessions.events import RunOptions
from cortexfs.slack.asking import PARTIAL, TOO_LONG, answer_of, asking, by_name, could_see, grants
from cortexfs.slack.channel import Incoming, Post
from cortexfs.slack.memory import Memory, Topic, topic_key
from cortexfs.slack.outbox import Outbox
from cortexfs.text import shorten
from cortexfs.threads.events import Metadata

if TYPE_CHECKING:
    from cortexfs.runtime.runtime import Runtime

HELP = """\
!thread TEMPLATE MESSAGE: start a template, or one agent
!thread add AGENT [MESSAGE]: give the thread one more step
!thread status [ID], !thread cancel [ID] or !cancel [ID], !thread resume [ID]
!thread list, !thread agents, !thread templates
Any other message goes to the default agent. Reply under it to go on."""

UNSEEN = "That answers nothing: it came before the open question was shown here. Read that, and reply again."
UNCLEAR = (
    "Nothing was granted: there has been more than one question here. Use the button of the one you mean."
)
CLOSED = "That question is no longer open, so the button did nothing."

ACTIVE = ("running", "waiting")
SHOWN_STEPS = 20
SHOWN_QUESTION = 200


def workspace_folder(given: str | None) -> Path:
    path = Path(given or "").expanduser()
    if not (path.is_absolute() and path.is_dir()):
        raise CortexError(
            "Set slack.workspace in settings.json to the absolute path of the folder in which Slack's "
            f"threads work. It is now {given!r}."
        )
    return path


def _first_word(text: str) -> tuple[str, str]:
    word, rest, *_ = [*text.split(maxsplit=1), "", ""]
    return word, rest


class Command:
    def __init__(self, runtime: "Runtime", memory: Memory, outbox: Outbox, incoming: Incoming) -> None:
        self._runtime, self._memory, self._outbox, self._incoming = runtime, memory, outbox, incoming
        self._channel = incoming.anchor.channel
        self._topic = memory.topic(incoming.anchor)
        self._options = RunOptions(attendance="later", reply_to=incoming.anchor)
        self._metadata = Metadata(self._channel, "slack")

    async def perform(self) -> str | None:
        if self._incoming.answers:
            return await self._press(self._incoming.answers)
        word, rest = _first_word(self._incoming.text)
        is_command = word[:1] == "!" and word[1:].isalpha()
        if self._incoming.overheard and not (self._topic or is_command):
            return None
        if self._incoming.has_files:
            return "Files are not read from Slack, so nothing was done. Put it in the workspace, and name it."
        if word.lower() == "!cancel":
            return await self._cancel(rest)
        if word.lower() == "!thread":
            return await self._thread(*_first_word(rest))
        return HELP if is_command or not word else await self._say(self._incoming.text)

    async def _thread(self, word: str, rest: str) -> str | None:
        runtime = self._runtime
        match word:
            case "" | "help":
                return HELP
            case "list":
                return "\n".join(map(_row, await self._active())) or "No thread is running or waiting."
            case "agents" | "templates":
                listing = list_agents if word == "agents" else list_templates
                found = await listing.on_runtime(runtime, Nothing())
                return "\n".join(f"{each.name}: {each.description}" for each in found) or f"No {word} load."
            case "status":
                return _status(await self._view(rest or self._current()))
            case "cancel":
                return await self._cancel(rest)
            case "resume":
                await self._require_free(rest or self._current())
                await runtime.resume(rest or self._current(), options=self._options)
            case "add":
                agent, message = _first_word(rest)
                if not agent:
                    return HELP
                await runtime.add_agent(self._current(), agent, message, options=self._options)
            case _:
                await self._require_free()
                await runtime.run_thread(
                    word, rest, workspace=self._workspace(), metadata=self._metadata, options=self._options
                )
        return None

    async def _say(self, text: str) -> str | None:
        runtime, topic = self._runtime, self._topic
        if topic:
            view = await self._view(topic.thread)
            if waiting := self._questions(topic):
                return await self._reply(topic, waiting)
            if view.status in ACTIVE:
                # No question is on show. A gate may still stand behind a step that was added at it.
                await runtime.reply(topic.thread, text, decides=False)
                return f"Passed on to {topic.thread}."
            if view.kind != "default":
                return f"{view.id} is {_standing(view)}. `!thread add AGENT MESSAGE` gives it one more step."
            if any(handle.tree.root == topic.session for handle in runtime.runs.active.values()):
                await runtime.steer(topic.session, text, key=self._incoming.key)
                return None
        await runtime.send(
            text,
            workspace=None if topic else self._workspace(),
            session=topic.session if topic else None,
            metadata=self._metadata,
            options=self._options,
        )
        return None

    async def _press(self, name: str) -> str:
        waiting = self._questions(self._topic) if self._topic else {}
        if name not in waiting:
            return CLOSED
        question, text = waiting[name], self._incoming.text
        await self._answer(question)
        return (
            f"{'Granted' if grants(question, text) else 'Refused'}: {shorten(question.text, SHOWN_QUESTION)}"
        )

    async def _reply(self, topic: Topic, waiting: dict[str, OpenQuestion]) -> str | None:
        """Typed words are for the question last shown above them. That is a guess, too weak for a grant."""
        anchor, text = self._incoming.anchor, self._incoming.text
        last = self._memory.state.shown.get(topic_key(anchor.channel, anchor.message))
        question = waiting.get(last.question) if last else None
        if not (last and question and could_see(self._incoming, last)):
            if not (last and question and last.message):
                self._ask_again(waiting)
            return UNSEEN
        if grants(question, text) and last.is_partial:
            return f"Nothing was granted. {PARTIAL}"
        if grants(question, text) and not last.is_first:
            return UNCLEAR
        await self._answer(question)
        # Any question that is new by now gets its post from the run.
        others = waiting.keys() - {last.question}
        self._ask_again({id: each for id, each in self._questions(topic).items() if id in others})
        return None

    async def _answer(self, question: OpenQuestion) -> None:
        answer = answer_of(question, self._incoming.text)
        if answer.allow and self._outbox.would_cut(self._asking(question)):
            raise CortexError(f"Nothing was granted. {TOO_LONG}")
        await self._runtime.answer(question.id, answer)

    def _asking(self, question: OpenQuestion) -> Post:
        anchor = self._incoming.anchor
        return asking(anchor, question.id, question.kind, question.text, question.options, question.rule)

    def _questions(self, topic: Topic) -> dict[str, OpenQuestion]:
        with self._runtime.holding(topic.thread) as tree:
            return by_name(open_in(tree))

    def _ask_again(self, waiting: dict[str, OpenQuestion]) -> None:
        anchor = self._incoming.anchor
        if waiting and not self._outbox.will_ask(anchor.channel, anchor.message):
            self._outbox.add(self._asking(next(iter(waiting.values()))))

    async def _cancel(self, id: str) -> str | None:
        if not (id or self._topic):
            tops = [await self._view(row.id) for row in await self._active() if not row.parent_id]
            here = [view.id for view in tops if view.channel == self._channel]
            if len(here) != 1:
                return f"Say which: {', '.join(here)}." if here else "Nothing runs or waits in this channel."
            id = here[0]
        id = id or self._current()
        await self._runtime.cancel(id)
        return f"Cancelled {id}."

    async def _require_free(self, thread: str | None = None) -> None:
        """Replies and buttons go to a topic's latest thread, so one that still needs them keeps the topic."""
        if (topic := self._topic) and topic.thread != thread:
            try:
                view = await self._view(topic.thread)
            except NotFoundError:
                return  # It was deleted.
            if view.status in ACTIVE:
                raise CortexError(
                    f"{view.id} is still {view.status} here, so nothing was started. "
                    "Send that as a new message in the channel."
                )

    def _current(self) -> str:
        if topic := self._topic or self._memory.latest(self._channel):
            return topic.thread
        raise CortexError("No thread has run in this channel yet. `!thread TEMPLATE MESSAGE` starts one.")

    def _workspace(self) -> Path:
        settings = self._runtime.config.current.settings.slack
        return workspace_folder(settings.workspace if settings else None)

    async def _view(self, id: str) -> ThreadView:
        return await asyncio.to_thread(thread_status, self._runtime.home, id, 0)

    async def _active(self) -> list[ThreadRow]:
        rows = await asyncio.to_thread(list_threads, self._runtime.home, True)
        return [row for row in rows if row.status in ACTIVE]


def _standing(thread: ThreadRow | ThreadView) -> str:
    return verdict(thread.status, thread.waiting_for or thread.stop_reason, thread.approved)


def _row(row: ThreadRow) -> str:
    message = " ".join(row.user_message.split())[:80]
    spent = cost(row.total_cost_usd, row.known_cost_usd, row.historical_usd, row.historical_unknown)
    return f"{row.id} {row.template_name or 'agent'}: {_standing(row)} · {spent} · {message}"


def _status(view: ThreadView) -> str:
    lines = [f"{view.id} {view.template_name or 'agent'}: {_standing(view)} · {spend(view.accounting)}"]
    for step in view.steps[-SHOWN_STEPS:]:
        who = ":".join(filter(None, (step.agent, step.stage)))
        lines.append(f"{step.step}. {who}: {step.status}" + f" · {usd(step.cost_usd)}" * bool(step.ended_at))
    asked = [each.question.text for each in view.questions]
    return "\n".join(filter(None, [*lines, view.note, *asked, view.wait.question if view.wait else None]))
