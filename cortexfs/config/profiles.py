"""Profiles: which backend and model take an agent's turns."""

from decimal import Decimal
from typing import Literal

from msgspec import field

from cortexfs.home.model import Model

BackendName = Literal["claude", "codex", "pi", "acp", "api"]
ApiName = Literal["openai-chat", "openai-responses", "anthropic", "scripted"]


class Price(Model, frozen=True):
    """USD per million tokens."""

    input: Decimal
    output: Decimal
    cache_read: Decimal | None = None
    cache_write: Decimal | None = None
    cache_write_1h: Decimal | None = field(default=None, name="cacheWrite1h")


class Profile(Model, frozen=True):
    name: str
    backend: BackendName = "claude"
    api: ApiName | None = None
    model: str | None = None
    provider: str | None = None
    base_url: str | None = None
    api_key_env: str | None = None
    command: tuple[str, ...] = ()
    script: str | None = None
    """For the `scripted` API: the file of replies, relative to the Home."""
    thinking: str | None = None
    context_window: int | None = None
    max_output_tokens: int | None = None
    max_retries: int = 5
    price: Price | None = None
    extra_env: dict[str, str] = {}
    extra_option: dict[str, object] = {}
    fallback: tuple["Profile", ...] = ()
    """The whole chain, flattened, in the order it is tried."""
