"""From an agent's file, and a template's overrides, to the agent that runs."""

from typing import Any

from msgspec.structs import asdict, replace

from cortexfs.config.builders.formats import AgentFile, Overrides
from cortexfs.config.builders.prompts import FOLDERS, resolve_prompt
from cortexfs.config.definitions import ACTIVE, Agent, Stage
from cortexfs.config.documents import Document
from cortexfs.config.permissions import rule_mistakes
from cortexfs.config.problems import FieldPath, suggestion
from cortexfs.config.reading import Reading
from cortexfs.config.source import NAME_RULE, is_name


def build_agent(reading: Reading, document: Document, name: str) -> Agent:
    file = document.decode(AgentFile)
    check_name(document, file.name, name)
    if name == ACTIVE:
        document.report(("name",), f'"{ACTIVE}" stands for the default agent; choose another name')
    for mistake in rule_mistakes(("permissions",), file.permissions):
        document.report(*mistake)
    stages = {}
    for key, stage in file.stages.items():
        if not is_name(key):
            document.report(("stages", key), NAME_RULE)
        prompt = resolve_prompt(reading, document, ("stages", key, "promptTemplate"), stage.prompt_template)
        stages[key] = Stage(prompt or "{{input}}", stage.continues_session, stage.description)
    if file.entry_stage and file.entry_stage not in stages:
        document.report(
            ("entryStage",), f'there is no stage "{file.entry_stage}"{suggestion(file.entry_stage, stages)}'
        )
    agent = Agent(
        name=name,
        description=file.description,
        entry_stage=file.entry_stage or next(iter(stages), None),
        stages=stages,
        mode=file.mode,
        hidden=file.hidden,
        visible_to=file.visible_to,
        delegation_group=file.delegation_group,
        permissions=file.permissions,
    )
    agent = override(reading, document, (), agent, file)
    for key, each in stages.items():
        if each.continues_session and not agent.persist_session:
            message = 'has no effect without "persistSession": true'
            document.report(("stages", key, "continuesSession"), message, "warning")
    reading.stop_on_errors()
    return agent


def override(reading: Reading, document: Document, at: FieldPath, agent: Agent, written: Overrides) -> Agent:
    """The agent with the fields that are `written` at `at` in the document."""
    values = asdict(written)
    changes: dict[str, Any] = {}
    for attribute, key in zip(Overrides.__struct_fields__, Overrides.__struct_encode_fields__, strict=True):
        value = values[attribute]
        if value is None:
            continue
        if key == "promptTemplate" and agent.stages:
            document.report((*at, key), f'ignored, because "{agent.name}" has stages', "warning")
        elif key in FOLDERS:
            text = resolve_prompt(reading, document, (*at, key), value)
            changes[attribute] = text or getattr(Agent(agent.name), attribute)
        elif key == "tools":
            names = value.split(",") if isinstance(value, str) else value
            changes[attribute] = tuple(dict.fromkeys(filter(None, map(str.strip, names))))
        else:
            changes[attribute] = None if value == "" else value
    return replace(agent, **changes)


def check_name(document: Document, written: str | None, name: str) -> None:
    if written is not None and written != name:
        document.report(
            ("name",), f'"{written}" differs from the file\'s name; write "{name}" or rename the file'
        )
