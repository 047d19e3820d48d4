"""What a scripted reply looks like on the wire, in each vendor's streaming format."""

import json
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Call:
    name: str
    arguments: dict | str = field(default_factory=dict)
    """A string is sent as it is, so it may be broken JSON."""
    id: str | None = None
    namespace: str | None = None
    """Codex groups an MCP server's tools under one."""

    @property
    def json(self):
        return self.arguments if isinstance(self.arguments, str) else json.dumps(self.arguments)


@dataclass(frozen=True)
class Usage:
    """`input` is uncached and `output` includes `reasoning`; each format restates them its own way."""

    input: int = 100
    output: int = 10
    cache_read: int = 0
    cache_write: int = 0
    reasoning: int = 0


@dataclass(frozen=True)
class Reply:
    text: str = ""
    calls: list[Call] = field(default_factory=list)
    reasoning: str = ""
    usage: Usage | None = Usage()
    truncated: bool = False
    """The reply ends at the output limit."""
    status: int = 200
    """Anything else is an HTTP error whose message is `text`."""
    error_type: str = "api_error"
    headers: dict[str, str] = field(default_factory=dict)
    broken: str | None = None
    """Halfway through: `end` stops the stream, `drop` the connection, `error` sends an error event, and
    `hang` goes quiet until the server closes."""
    delay: float = 0
    raw: bytes | list[bytes] | None = None
    """The exact body, or its chunks, in place of a generated one."""


def pieces(text, count=4):
    size = max(1, -(-len(text) // count))
    return [text[start : start + size] for start in range(0, len(text), size)]


def frame(event):
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event, ensure_ascii=False)}\n\n".encode()


def error_body(api, kind, message):
    error = {"type": kind, "code": kind, "message": message}
    return {"type": "error", "error": error} if api == "anthropic" else {"error": error}


def error_event(api):
    if api == "openai-responses":
        error = {"code": "server_error", "message": "Overloaded"}
        return {"type": "response.failed", "response": {"id": "resp_0", "status": "failed", "error": error}}
    return error_body(api, "overloaded_error", "Overloaded")


def chat(reply, model, serial):
    """The events of an openai-chat stream, and the same reply as one object."""
    head = {"id": f"chatcmpl-{serial}", "created": 1, "model": model}
    message = {"role": "assistant", "content": reply.text or None}
    message |= {"reasoning_content": reply.reasoning} if reply.reasoning else {}
    deltas = [{"role": "assistant", "content": ""}]
    deltas += [{"reasoning_content": piece} for piece in pieces(reply.reasoning)]
    deltas += [{"content": piece} for piece in pieces(reply.text)]
    for index, call in enumerate(reply.calls):
        start = {"id": call.id or f"call_{serial}_{index}", "type": "function"}
        whole = {**start, "function": {"name": call.name, "arguments": call.json}}
        message.setdefault("tool_calls", []).append(whole)
        parts = [{**start, "function": {"name": call.name, "arguments": ""}}]
        parts += [{"function": {"arguments": piece}} for piece in pieces(call.json)]
        deltas += [{"tool_calls": [{"index": index, **part}]} for part in parts]
    finish = "length" if reply.truncated else "tool_calls" if reply.calls else "stop"
    choices = [{"index": 0, "delta": delta, "finish_reason": None} for delta in deltas]
    choices.append({"index": 0, "delta": {}, "finish_reason": finish})
    events = [{**head, "object": "chat.completion.chunk", "choices": [choice]} for choice in choices]
    whole = {**head, "object": "chat.completion"}
    whole["choices"] = [{"index": 0, "message": message, "finish_reason": finish}]
    if usage := reply.usage:
        prompt = usage.input + usage.cache_read + usage.cache_write
        whole["usage"] = {
            "prompt_tokens": prompt,
            "completion_tokens": usage.output,
            "total_tokens": prompt + usage.output,
            "prompt_tokens_details": {"cached_tokens": usage.cache_read},
            "completion_tokens_details": {"reasoning_tokens": usage.reasoning},
        }
        events.append({**head, "object": "chat.completion.chunk", "choices": [], "usage": whole["usage"]})
    return events, whole


def _anthropic_blocks(reply, serial):
    """Each content block as it starts, its deltas, and as it ends."""
    if reply.reasoning:
        signature = f"signature-{serial}"
        deltas = [{"type": "thinking_delta", "thinking": piece} for piece in pieces(reply.reasoning)]
        deltas.append({"type": "signature_delta", "signature": signature})
        start = {"type": "thinking", "thinking": "", "signature": ""}
        yield start, deltas, {**start, "thinking": reply.reasoning, "signature": signature}
    if reply.text:
        deltas = [{"type": "text_delta", "text": piece} for piece in pieces(reply.text)]
        yield {"type": "text", "text": ""}, deltas, {"type": "text", "text": reply.text}
    for index, call in enumerate(reply.calls):
        start = {"type": "tool_use", "id": call.id or f"toolu_{serial}_{index}", "name": call.name}
        deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in pieces(call.json)]
        yield {**start, "input": {}}, deltas, {**start, "input": call.arguments}


def anthropic(reply, model, serial):
    message = {"id": f"msg_{serial}", "type": "message", "role": "assistant", "model": model}
    message |= {"content": [], "stop_reason": None, "stop_sequence": None}
    first, last = {}, {}
    if usage := reply.usage:
        counts = {
            "input_tokens": usage.input,
            "cache_read_input_tokens": usage.cache_read,
            "cache_creation_input_tokens": usage.cache_write,
        }
        first, last = {"usage": {**counts, "output_tokens": 1}}, {"usage": {"output_tokens": usage.output}}
    events, content = [{"type": "message_start", "message": message | first}], []
    for index, (start, deltas, block) in enumerate(_anthropic_blocks(reply, serial)):
        events.append({"type": "content_block_start", "index": index, "content_block": start})
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        events.append({"type": "content_block_stop", "index": index})
        content.append(block)
    reason = "max_tokens" if reply.truncated else "tool_use" if reply.calls else "end_turn"
    stop = {"stop_reason": reason, "stop_sequence": None}
    events += [{"type": "message_delta", "delta": stop, **last}, {"type": "message_stop"}]
    totals = {"usage": first["usage"] | last["usage"]} if first else {}
    return events, message | stop | totals | {"content": content}


def _responses_items(reply, serial):
    """Each output item as it starts, the events in between, and as it ends."""
    if reply.reasoning:
        start = {"type": "reasoning", "id": f"rs_{serial}", "summary": []}
        part, at = {"type": "summary_text", "text": reply.reasoning}, {"summary_index": 0}
        steps = [("reasoning_summary_part.added", {**at, "part": {**part, "text": ""}})]
        steps += [("reasoning_summary_text.delta", {**at, "delta": piece}) for piece in pieces(part["text"])]
        yield start, steps, {**start, "summary": [part], "encrypted_content": f"encrypted-{serial}"}
    if reply.text:
        start = {"type": "message", "id": f"msg_{serial}", "role": "assistant", "status": "in_progress"}
        part, at = {"type": "output_text", "text": reply.text, "annotations": []}, {"content_index": 0}
        steps = [("content_part.added", {**at, "part": {**part, "text": ""}})]
        steps += [("output_text.delta", {**at, "delta": text, "logprobs": []}) for text in pieces(reply.text)]
        steps.append(("output_text.done", {**at, "text": reply.text, "logprobs": []}))
        steps.append(("content_part.done", {**at, "part": part}))
        yield {**start, "content": []}, steps, {**start, "status": "completed", "content": [part]}
    for index, call in enumerate(reply.calls):
        start = {"type": "function_call", "id": f"fc_{serial}_{index}", "name": call.name, "arguments": ""}
        start |= {"call_id": call.id or f"call_{serial}_{index}", "status": "in_progress"}
        start |= {"namespace": call.namespace} if call.namespace else {}
        steps = [("function_call_arguments.delta", {"delta": piece}) for piece in pieces(call.json)]
        steps.append(("function_call_arguments.done", {"arguments": call.json, "name": call.name}))
        status = "incomplete" if reply.truncated and call is reply.calls[-1] else "completed"
        yield start, steps, {**start, "arguments": call.json, "status": status}


def responses(reply, model, serial):
    head = {"id": f"resp_{serial}", "object": "response", "created_at": 1, "model": model}
    head |= {"parallel_tool_calls": True, "tool_choice": "auto", "tools": []}
    steps, output = [("created", {"response": {**head, "status": "in_progress", "output": []}})], []
    for index, (start, between, item) in enumerate(_responses_items(reply, serial)):
        steps.append(("output_item.added", {"output_index": index, "item": start}))
        steps += [(kind, {"output_index": index, "item_id": item["id"], **rest}) for kind, rest in between]
        steps.append(("output_item.done", {"output_index": index, "item": item}))
        output.append(item)
    whole = {**head, "status": "incomplete" if reply.truncated else "completed", "output": output}
    if reply.truncated:
        whole["incomplete_details"] = {"reason": "max_output_tokens"}
    if usage := reply.usage:
        prompt = usage.input + usage.cache_read + usage.cache_write
        whole["usage"] = {
            "input_tokens": prompt,
            "output_tokens": usage.output,
            "total_tokens": prompt + usage.output,
            "input_tokens_details": {"cached_tokens": usage.cache_read},
            "output_tokens_details": {"reasoning_tokens": usage.reasoning},
        }
    steps.append((whole["status"], {"response": whole}))
    events = [
        {"type": f"response.{kind}", "sequence_number": n, **rest} for n, (kind, rest) in enumerate(steps)
    ]
    return events, whole


FORMATS = {"openai-chat": chat, "anthropic": anthropic, "openai-responses": responses}


def stream(api, reply, model="test-model", serial=0):
    """The reply's server-sent events, one to a chunk."""
    events, _ = FORMATS[api](reply, model, serial)
    if not reply.broken:
        return [frame(event) for event in events] + [b"data: [DONE]\n\n"] * (api == "openai-chat")
    kept = events[: len(events) // 2] + [error_event(api)] * (reply.broken == "error")
    return [frame(event) for event in kept]
