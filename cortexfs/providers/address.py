"""Where a profile's requests go, and the key that goes with them."""

import os
from string import punctuation
from urllib.parse import SplitResult, quote, urlsplit

import msgspec

from cortexfs.config.profiles import Profile
from cortexfs.errors import ModelUnavailableError

_OPENAI = ("openai", "https://api.openai.com/v1", "OPENAI_API_KEY")
_VENDORS = {
    "openai-chat": (*_OPENAI, "/chat/completions"),
    "openai-responses": (*_OPENAI, "/responses"),
    "anthropic": ("anthropic", "https://api.anthropic.com", "ANTHROPIC_API_KEY", "/v1/messages"),
}
_SELLERS = ("openai", "anthropic", "openrouter", "deepseek", "gemini", "google", "groq", "mistral", "xai")


class Address(msgspec.Struct, frozen=True):
    url: str
    shown: str
    """The URL without a password or a query, either of which may be a credential."""
    key: str | None
    headers: dict[str, str]

    def __repr__(self) -> str:
        return f"Address({self.shown})"


def address_of(profile: Profile) -> Address:
    """The vendor's usual key variable is only read for the vendor's own address."""
    vendor, vendor_url, vendor_key, path = _VENDORS[profile.api or ""]
    if not profile.base_url and not (seller := seller_of(profile) or vendor).startswith(vendor):
        raise ModelUnavailableError(
            f"The profile {profile.name!r} is for {seller} but has no baseUrl, so its key and prompts would "
            f"go to {vendor_url}. Give it one in config/profiles.json."
        )
    base = profile.base_url or vendor_url
    try:
        parts = urlsplit(base)
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
            raise ValueError("it must start with http:// or https:// and a host")
    except ValueError as error:
        raise ModelUnavailableError(f"The profile {profile.name!r} has a bad baseUrl: {error}.") from error
    # Vendors print their address with more or less of the path.
    root = parts.path.rstrip("/").removesuffix(path)
    parts = parts._replace(path=(root.removesuffix("/v1") if path.startswith("/v1") else root) + path)
    variable = profile.api_key_env or (vendor_key if parts.geturl() == vendor_url + path else None)
    key = _key(profile, variable) if variable else None
    if key and parts.username and profile.api != "anthropic":
        raise ModelUnavailableError(
            f"The profile {profile.name!r} has both a key and a login in its baseUrl. Only one can be sent."
        )
    headers = {"Content-Type": "application/json"}
    if profile.api == "anthropic":
        headers["anthropic-version"] = "2023-06-01"
    if key:
        headers |= {"x-api-key": key} if profile.api == "anthropic" else {"Authorization": f"Bearer {key}"}
    shown = parts._replace(netloc=parts.netloc.rpartition("@")[2], query="")
    return Address(_encoded(parts), shown.geturl(), key, headers)


def _encoded(parts: SplitResult) -> str:
    """People type an address as they would into a browser, with spaces, or an `@` in its password."""
    path, query = (quote(each, safe=punctuation) for each in (parts.path, parts.query))
    return parts._replace(netloc=with_encoded_login(parts.netloc), path=path, query=query).geturl()


def with_encoded_login(authority: str) -> str:
    login, at, host = authority.rpartition("@")
    return quote(os.fsencode(login), safe=":%") + at + host


def seller_of(profile: Profile) -> str | None:
    """Whom the profile says that it buys from, by its `provider` or by the usual name of a key."""
    by_key = next((name for name in _SELLERS if profile.api_key_env == f"{name.upper()}_API_KEY"), None)
    return profile.provider.lower() if profile.provider else by_key


def _key(profile: Profile, variable: str) -> str:
    key = os.environ.get(variable, "").strip()
    if key and key.isascii() and key.isprintable():
        return key
    trouble = "holds characters that no key has" if key else "is not set"
    raise ModelUnavailableError(
        f"The profile {profile.name!r} takes its key from {variable}, which {trouble}. "
        "Export the key, or change apiKeyEnv in config/profiles.json."
    )
