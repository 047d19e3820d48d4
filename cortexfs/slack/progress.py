"""A run's events as posts: a card that is kept current, and a message for all that needs reading. No I/O."""

from collections.abc import Iterator
from decimal import Decimal

from cortexfs.reports.narration import Told
from cortexfs.reports.phrases import spend, usd, verdict
from cortexfs.sessions.events import ReplyAnchor
from cortexfs.slack.asking import asking
from cortexfs.slack.channel import Post
from cortexfs.slack.memory import Rest


class Progress:
    def __init__(self, anchor: ReplyAnchor) -> None:
        self._anchor = anchor
        self._run = self._root = self._subject = self._title = self._said = ""
        self._spent = Decimal(0)
        self._is_resumed = self._is_limited = False
        self._work: dict[str, list[str]] = {}
        """What the steps at each thread's position said: that is what an approval is about."""
        self.rest: Rest | None = None
        """Set if the run has ended with its thread waiting. Its card then has one more version to come."""

    def posts(self, events: list[Told], after: int) -> list[Post]:
        """For the events past `after`. A question that has its answer by now is not put to anyone."""
        answered = {event["questionId"] for event in events if event["type"] == "answered"}
        news = (event for event in events if event.get("questionId") not in answered or "by" in event)
        return [post for event in news for post in self._hear(event) if event["seq"] > after]

    def _hear(self, event: Told) -> Iterator[Post]:
        match event["type"]:
            case "run_started":
                self._run, self._root = event["runId"], event["sessionId"]
                self._title = self._subject = event.get("threadId") or self._run
                yield self._card("started")
            case "thread_started" if event["threadId"] == self._subject:
                self._title = " ".join(filter(None, (event["template"], self._subject)))
                self._is_resumed = event["resumed"]
            case "step_started":
                who = ":".join(filter(None, (event["agent"], event["stage"])))
                yield self._card(f"step {event['step']}, {who}")
            case "step_finished":
                self._work.setdefault(event["threadId"], []).append(event["output"])
            case "transition" | "thread_finished":
                self._work.pop(event["threadId"], None)
            case "attempt_finished":
                yield from self._attempted(event)
            case "message" if event["sessionId"] == self._root:
                self._said = event["text"]
                yield self._post(self._said)
            case "notice" if event["level"] == "warning":
                yield self._post(f"Warning: {event['text']}")
            case "waiting":
                yield from self._waiting(event)
            case "answered":
                yield self._card("going on")
            case "result":
                yield from self._result(event)

    def _attempted(self, event: Told) -> Iterator[Post]:
        self._spent = event["runKnownCostUsd"]
        if self._is_limited and not event["error"]:
            self._is_limited = False
            yield self._card("going on")

    def _waiting(self, event: Told) -> Iterator[Post]:
        if event["reason"] == "approval":
            text = "\n\n".join([*self._work.pop(event["threadId"], ()), event["text"]])
            question = asking(self._anchor, event["gate"], "approval", text)
        elif "questionId" in event:
            question = asking(
                self._anchor,
                event["questionId"],
                event["kind"],
                event["text"],
                event["options"],
                event["rule"],
            )
        else:
            self._is_limited = "until" in event
            until = f" until {event['until']:%Y-%m-%d %H:%M %Z}" if self._is_limited else ""
            yield self._card(f"waiting{until}: {event['text']}")
            return
        yield self._card("waiting for you")
        yield question

    def _result(self, event: Told) -> Iterator[Post]:
        """An update to the card notifies nobody, so any ending but a chat's reply is also a message."""
        ending = f"{self._title}: {verdict(event['status'], event['stopReason'], event['approved'])}"
        waits = event["status"] == "waiting"
        spent = "since it went on: " * self._is_resumed + spend(event["accounting"])
        self.rest = Rest(self._anchor, self._run, self._title, spent) if waits else None
        cancels = self._subject if waits else None
        yield self._post(f"{ending} · {spent}", card=self._run, cancels=cancels, is_last=not waits)
        if waits or (self._said and not event["exitCode"]):
            return
        text = "" if event["text"] == self._said else event["text"]
        resume = "Reply `!thread resume` to go on." if event["stopReason"] == "interrupted" else ""
        parts = dict.fromkeys((ending, event["error"], event["note"], resume, text))
        yield self._post("\n\n".join(filter(None, parts)))

    def _card(self, state: str) -> Post:
        spent = f" · at least {usd(self._spent)} so far" if self._spent else ""
        return self._post(f"{self._title}: {state}{spent}", card=self._run, cancels=self._subject)

    def _post(
        self, text: str, *, card: str | None = None, cancels: str | None = None, is_last: bool = False
    ) -> Post:
        return Post(self._anchor.channel, self._anchor.message, text, card, cancels, is_last)
