"""The workloads on LangGraph. Arguments: relay|tools|fanout, a count, the base URL and a state folder."""

import operator
import sys
from typing import Annotated, TypedDict

from langchain_openai import ChatOpenAI
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import END, START, StateGraph
from langgraph.types import Send

workload, count, url, folder = sys.argv[1], int(sys.argv[2]), sys.argv[3], sys.argv[4]
name = f"tool-{count}" if workload == "tools" else "mock"
model = ChatOpenAI(model=name, base_url=url, api_key="unused", streaming=True, use_responses_api=False)


def ask(agent, step, text):
    return model.invoke([("system", f"You are {agent}."), ("user", f"step {step}: {text}")]).content


def relay():
    class State(TypedDict):
        step: int
        text: str

    graph = StateGraph(State)
    for agent in "ab":
        graph.add_node(
            agent, lambda state, agent=agent: {"step": state["step"] + 1, "text": ask(agent, **state)}
        )
        graph.add_conditional_edges(
            agent, lambda state: END if state["step"] >= count else "ab"[state["step"] % 2]
        )
    return graph.add_edge(START, "a"), {"step": 0, "text": "hi"}


def tools():
    from langgraph.channels.delta import DeltaChannel
    from langgraph.prebuilt import ToolNode, tools_condition

    def lookup(i: int) -> str:
        """Look a record up."""
        return f"{i:08d}" * 256

    class State(TypedDict):
        # Its leanest way to keep a conversation: the default stores all of it at every step.
        messages: Annotated[list, DeltaChannel(lambda state, writes: sum(writes, state))]

    bound, graph = model.bind_tools([lookup]), StateGraph(State)
    graph.add_node(
        "agent", lambda state: {"messages": [bound.invoke([("system", "You are a."), *state["messages"]])]}
    )
    graph.add_node("tools", ToolNode([lookup]))
    graph.add_edge(START, "agent").add_conditional_edges("agent", tools_condition).add_edge("tools", "agent")
    return graph, {"messages": [("user", "hi")]}


def fanout():
    class State(TypedDict):
        results: Annotated[list, operator.add]

    graph = StateGraph(State)
    graph.add_node("child", lambda task: {"results": [ask("child", task["number"], "hi")]})
    graph.add_conditional_edges(START, lambda _: [Send("child", {"number": n}) for n in range(count)])
    return graph, {"results": []}


builder, start = {"relay": relay, "tools": tools, "fanout": fanout}[workload]()
config = {"configurable": {"thread_id": "t"}, "recursion_limit": 2 * count + 10, "max_concurrency": 8}
with SqliteSaver.from_conn_string(f"{folder}/state.db") as saver:
    builder.compile(checkpointer=saver).invoke(start, config, durability="sync")
