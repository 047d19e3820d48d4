"""An experiment file: settings to vary for one run. It is strict, and it cannot grant a permission."""

from collections.abc import Collection
from pathlib import Path
from typing import Literal

from cortexfs.config.definitions import Count, Text
from cortexfs.config.documents import Document
from cortexfs.config.problems import InvalidError, Problem, suggestion
from cortexfs.config.source import read_content, to_text
from cortexfs.home.model import Model


class _Strict(Model, frozen=True, forbid_unknown_fields=True):
    pass


class CompactionOverrides(_Strict, frozen=True):
    auto: bool | None = None
    prune: bool | None = None


class PromptOverrides(_Strict, frozen=True):
    append: str | None = None
    instructions: bool | None = None


class ExposureOverrides(_Strict, frozen=True):
    deferred: tuple[str, ...] | None = None


class RoleOverrides(_Strict, frozen=True):
    compaction: Text | None = None


class ExecutionOverrides(_Strict, frozen=True):
    continue_on_deny: bool | None = None
    message_cache: bool | None = None


class DelegationOverrides(_Strict, frozen=True):
    primary_only_tools: tuple[str, ...] | None = None


class TaskOverrides(_Strict, frozen=True):
    """Settings that are fixed when a run starts, and hold for all that it delegates."""

    compaction: CompactionOverrides | None = None
    prompt: PromptOverrides | None = None
    tool_exposure: ExposureOverrides | None = None
    model_roles: RoleOverrides | None = None
    lsp_diagnostics: bool | None = None
    execution: ExecutionOverrides | None = None
    cortex: DelegationOverrides | None = None


class ExecutionResources(_Strict, frozen=True):
    agent_workers: Count | None = None


class DelegationResources(_Strict, frozen=True):
    max_concurrent_tasks: Count | None = None


class ProgramResource(_Strict, frozen=True):
    disabled: bool | None = None
    command: tuple[str, ...] | None = None
    extensions: tuple[str, ...] | None = None
    env: dict[str, str] | None = None


class Resources(_Strict, frozen=True):
    """Settings of the whole process. A one-shot command applies them; a server must already have them."""

    execution: ExecutionResources | None = None
    cortex: DelegationResources | None = None
    lsp: dict[str, ProgramResource] | None = None
    formatter: dict[str, ProgramResource] | None = None


class Experiment(_Strict, frozen=True):
    """Settings to vary for one run: `cortexfs send --experiment FILE`."""

    version: Literal[1]
    label: str = ""
    overrides: TaskOverrides = TaskOverrides()
    runtime: Resources = Resources()


def read_experiment(file: Path) -> Experiment:
    shown = str(file)
    if (content := read_content(file, shown)) is None:
        raise InvalidError(Problem("error", shown, "there is no such experiment file"))
    return Document(shown, to_text(content, shown), []).decode(Experiment)


def require_groups(experiment: Experiment, groups: Collection[str]) -> None:
    """An experiment that hid a group which does not exist would only repeat its control."""
    exposure = experiment.overrides.tool_exposure
    for name in (exposure and exposure.deferred) or ():
        if name not in groups:
            message = f'there is no tool group "{name}" in mcpServers{suggestion(name, groups)}'
            raise InvalidError(
                Problem("error", "the experiment", message, field="overrides.toolExposure.deferred")
            )
