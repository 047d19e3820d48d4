"""The shape and defaults of `config/settings.json`."""

from decimal import Decimal
from typing import Annotated, Literal

from msgspec import Meta

from cortexfs.config.definitions import Count, PermissionRule, Usd
from cortexfs.home.model import Model

ControlProfile = Literal["guarded", "autonomous", "full_access"]
Seconds = Annotated[float, Meta(gt=0, le=10**7)]


class Category(Model, frozen=True):
    profile: str | None = None
    prompt_suffix: str = ""
    description: str = ""


class DelegationSettings(Model, frozen=True):
    max_concurrent_tasks: Count = 8
    primary_only_tools: tuple[str, ...] = ()
    task_timeout_seconds: Seconds = 3600
    foreground_wait_seconds: Seconds = 300
    categories: dict[str, Category] = {}


class ExecutionSettings(Model, frozen=True):
    continue_on_deny: bool = False
    message_cache: bool = True
    agent_workers: Count = 32


class CompactionSettings(Model, frozen=True):
    auto: bool = True
    prune: bool = True


class PromptSettings(Model, frozen=True):
    append: str = ""
    instructions: bool = True


class ToolExposure(Model, frozen=True):
    deferred: tuple[str, ...] = ("Browser",)
    """Tool groups that stay hidden until an agent expands them."""


class SandboxSettings(Model, frozen=True):
    mode: Literal["workspace_write", "read_only", "off"] = "workspace_write"
    network: bool = False


class McpServer(Model, frozen=True):
    type: Literal["stdio", "http"] | None = None
    command: str | None = None
    args: tuple[str, ...] = ()
    env: dict[str, str] = {}
    url: str | None = None
    headers: dict[str, str] = {}


class FileProgram(Model, frozen=True):
    """A language server or formatter. A built-in one needs only the fields that differ."""

    disabled: bool = False
    command: tuple[str, ...] = ()
    extensions: tuple[str, ...] = ()
    env: dict[str, str] = {}


class WorkspaceSettings(Model, frozen=True):
    setup: str | None = None
    test: str | None = None
    copy: tuple[str, ...] = ()
    writable: tuple[str, ...] = ()
    network: bool | None = None
    permissions: tuple[PermissionRule, ...] = ()


class SlackSettings(Model, frozen=True):
    bot_token_env: str = "SLACK_BOT_TOKEN"
    app_token_env: str = "SLACK_APP_TOKEN"
    users: tuple[str, ...] = ()
    admin_channel: str | None = None
    workspace: str | None = None
    base_url: str | None = None


class BacklogSettings(Model, frozen=True):
    max_concurrent: Count = 4
    max_depth: Count = 4
    max_tree_tasks: Count = 100
    max_tree_cost_usd: Usd | None = Decimal(100)
    archive_after_days: Annotated[float, Meta(ge=0, le=100_000)] = 7


class Settings(Model, frozen=True):
    control_profile: ControlProfile = "guarded"
    permissions: tuple[PermissionRule, ...] = ()
    sandbox: SandboxSettings = SandboxSettings()
    daily_budget_usd: Usd | None = Decimal(50)
    mcp_servers: dict[str, McpServer] = {}
    workspaces: dict[str, WorkspaceSettings] = {}
    cortex: DelegationSettings = DelegationSettings()
    execution: ExecutionSettings = ExecutionSettings()
    compaction: CompactionSettings = CompactionSettings()
    prompt: PromptSettings = PromptSettings()
    tool_exposure: ToolExposure = ToolExposure()
    model_roles: dict[str, str] = {}
    lsp_diagnostics: bool = True
    lsp: dict[str, FileProgram] = {}
    formatter: dict[str, FileProgram] = {}
    backlog: BacklogSettings = BacklogSettings()
    waiting_sweep_ms: Count = 60_000
    manager_rotate_steps: Count = 10
    slack: SlackSettings | None = None
