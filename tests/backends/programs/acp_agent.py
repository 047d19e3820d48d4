"""An agent on the protocol's own SDK that does what the last two words of its prompt say."""

import asyncio
import os
import sys
import uuid

import acp
from acp import schema


def said(text):
    content = schema.TextContentBlock(type="text", text=text)
    return schema.AgentMessageChunk(session_update="agent_message_chunk", content=content)


class Agent:
    greeting = "Fresh."

    def on_connect(self, client):
        self.client = client

    async def initialize(self, **_):
        abilities = schema.AgentCapabilities(
            load_session=True, mcp_capabilities=schema.McpCapabilities(http=True)
        )
        return schema.InitializeResponse(protocol_version=1, agent_capabilities=abilities)

    async def new_session(self, **_):
        return schema.NewSessionResponse(session_id=uuid.uuid4().hex)

    async def load_session(self, session_id, **_):
        self.greeting = "Resumed."
        await self.client.session_update(session_id, said("A replayed reply."))
        return schema.LoadSessionResponse()

    async def cancel(self, **_):
        """Every prompt ends by itself."""

    async def prompt(self, session_id, prompt, **_):
        verb, word = prompt[0].text.split()[-2:]
        if verb == "die":
            print("Out of memory.", file=sys.stderr, flush=True)
            os._exit(7)
        if verb == "run":
            call = schema.ToolCallUpdate(
                tool_call_id="1", kind="execute", title=word, raw_input={"command": word}
            )
            options = [schema.PermissionOption(option_id="y", name="Yes", kind="allow_once")]
            await self.client.request_permission(session_id=session_id, tool_call=call, options=options)
        else:
            cost = schema.Cost(amount=float(word), currency="USD")
            update = schema.UsageUpdate(session_update="usage_update", used=1, size=2, cost=cost)
            await self.client.session_update(session_id, update)
        await self.client.session_update(session_id, said(self.greeting))
        return schema.PromptResponse(stop_reason="end_turn")


if __name__ == "__main__":
    asyncio.run(acp.run_agent(Agent()))
