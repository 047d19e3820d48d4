"""The names that `cortex.primaryOnlyTools` can hold."""

import re
from collections.abc import Iterator, Sequence

from cortexfs.config.problems import FieldPath, suggestion
from cortexfs.config.settings import Settings

TOOLS = (
    *("Read", "Write", "Edit", "Glob", "Grep", "Bash", "BashOutput", "KillShell", "WebFetch", "Skill"),
    *("TodoWrite", "AskUserQuestion", "search_tools", "expand_tools", "structured_task_result"),
    *("task", "task_output", "task_list", "task_cancel", "dagread", "dagwrite", "dagpatch"),
    *("thread_abort", "thread_split", "thread_wait", "thread_start"),
    *("backlog_add", "backlog_tree", "backlog_update", "backlog_verdict"),
)
CLAUDE_ONLY_TOOLS = ("WebSearch", "NotebookEdit")
_MCP_TOOL = r"mcp__[\w-]+__[\w-]+"


def unknown_tools(names: Sequence[str], settings: Settings) -> Iterator[tuple[FieldPath, str]]:
    """Such an entry leaves subagents with the tool that it was to take from them.

    It is worth only a warning, since a plugin's tools are not known until its code has run.
    """
    known = (*TOOLS, *CLAUDE_ONLY_TOOLS, *settings.mcp_servers, *Settings().tool_exposure.deferred)
    for index, name in enumerate(names):
        if name not in known and not re.fullmatch(_MCP_TOOL, name):
            effect = f"so it removes nothing unless a plugin supplies it{suggestion(name, known)}"
            yield ("cortex", "primaryOnlyTools", index), f'"{name}" is no tool or MCP server, {effect}'
