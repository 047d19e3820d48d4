"""The workloads on the OpenAI Agents SDK. Arguments: relay|tools|fanout, a count, the base URL, a folder.

It stores conversations only: the relay's position and the list of children would not survive a crash.
"""

import asyncio
import sys

from agents import (
    Agent,
    OpenAIChatCompletionsModel,
    Runner,
    SQLiteSession,
    function_tool,
    set_tracing_disabled,
)
from openai import AsyncOpenAI

workload, count, url, folder = sys.argv[1], int(sys.argv[2]), sys.argv[3], sys.argv[4]
set_tracing_disabled(True)
client = AsyncOpenAI(base_url=url, api_key="unused")


def agent(name, model="mock", tools=()):
    return Agent(
        name,
        instructions=f"You are {name}.",
        tools=list(tools),
        model=OpenAIChatCompletionsModel(model, client),
    )


async def run(who, prompt, session):
    store = SQLiteSession(session, f"{folder}/state.db")
    result = Runner.run_streamed(who, prompt, session=store, max_turns=count + 1)
    async for _ in result.stream_events():
        pass
    store.close()
    return result.final_output


async def relay():
    pair, text = [agent("a"), agent("b")], "hi"
    for step in range(count):
        text = await run(pair[step % 2], f"step {step}: {text}", f"s{step}")


async def tools():
    @function_tool
    def lookup(i: int) -> str:
        """Look a record up."""
        return f"{i:08d}" * 256

    await run(agent("a", f"tool-{count}", [lookup]), "hi", "s")


async def fanout():
    who, slots = agent("child"), asyncio.Semaphore(8)

    async def child(number):
        async with slots:
            await run(who, f"step {number}: hi", f"s{number}")

    await asyncio.gather(*map(child, range(count)))


asyncio.run({"relay": relay, "tools": tools, "fanout": fanout}[workload]())
