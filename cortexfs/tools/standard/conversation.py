"""Tools that touch nothing but the conversation."""

from typing import Annotated, Literal

from msgspec import Meta

from cortexfs.tools.base import Arguments, Question, Tool, ToolContext

BOXES = (("pending", "[ ]"), ("in_progress", "[>]"), ("completed", "[x]"))


class Todo(Arguments, frozen=True):
    content: str
    status: Literal["pending", "in_progress", "completed"] = "pending"


class Todos(Arguments, frozen=True):
    todos: list[Todo]


class Option(Arguments, frozen=True):
    label: str
    description: str = ""


class Query(Arguments, frozen=True):
    question: str
    options: tuple[Option, ...] = ()


class Queries(Arguments, frozen=True):
    questions: Annotated[list[Query], Meta(min_length=1, max_length=4)]


async def write_todos(arguments: Todos, context: ToolContext) -> str:
    return (
        "\n".join(f"{dict(BOXES)[todo.status]} {todo.content}" for todo in arguments.todos)
        or "The list is empty."
    )


async def ask(arguments: Queries, context: ToolContext) -> str:
    answers = []
    for query in arguments.questions:
        notes = [f"{option.label}: {option.description}" for option in query.options if option.description]
        labels = tuple(option.label for option in query.options)
        answer = await context.gate.ask(Question("question", "\n".join([query.question, *notes]), labels))
        answers.append(f"{query.question}\nAnswer: {answer.text or 'None was given.'}")
    return "\n\n".join(answers)


TODO = Tool(
    "TodoWrite",
    "Keep a checklist for work of several steps. Send the whole list each time.",
    Todos,
    write_todos,
    read_only=True,
)
ASK = Tool(
    "AskUserQuestion",
    "Ask the user, when a wrong guess would be costly and you cannot find out yourself.",
    Queries,
    ask,
)
