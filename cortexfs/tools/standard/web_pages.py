"""Downloads one page from the host that was allowed, and turns it into text."""

import asyncio
import ipaddress
import re
import socket
from dataclasses import dataclass
from html.parser import HTMLParser
from typing import Any

import aiohttp
from yarl import URL

from cortexfs.tools.base import ToolError
from cortexfs.tools.text_files import decode

SECONDS = 30
LARGEST_PAGE = 5 << 20
MOST_REDIRECTS = 5
UNSEEN = frozenset({"script", "style", "template", "noscript", "svg"})
BLOCK = re.compile(r"p|div|br|li|tr|h[1-6]|pre|title|section|article|blockquote|dt|dd|table|hr")


@dataclass(frozen=True)
class Page:
    body: bytes
    text: str


async def download(address: str) -> Page:
    connector = aiohttp.TCPConnector(socket_factory=_socket)
    try:
        async with asyncio.timeout(SECONDS), aiohttp.ClientSession(connector=connector) as session:
            url = URL(address)
            for _ in range(MOST_REDIRECTS + 1):
                async with session.get(url, allow_redirects=False) as response:
                    if not (300 <= response.status < 400 and "Location" in response.headers):
                        return await _page(response)
                    url = _redirect(url, response.headers["Location"])
    except TimeoutError:
        raise ToolError(f"{address} did not answer within {SECONDS} seconds.") from None
    except (aiohttp.ClientError, ValueError, LookupError) as error:
        raise ToolError(f"Cannot fetch {address}: {error}") from error
    raise ToolError(f"{address} redirects more than {MOST_REDIRECTS} times.")


def _socket(found: tuple[Any, ...]) -> socket.socket:
    family, kind, protocol, _, (host, *_) = found
    address = ipaddress.ip_address(host)
    if (getattr(address, "ipv4_mapped", None) or address).is_link_local:
        raise ToolError(
            "Link-local addresses are never fetched: cloud machines serve their credentials there."
        )
    return socket.socket(family, kind, protocol)


def _redirect(url: URL, location: str) -> URL:
    target = url.join(URL(location))
    if target.host != url.host or target.port not in (url.port, 443):
        raise ToolError(f"{url} redirects to another server: {target}. Fetch that address if you want it.")
    return target


async def _page(response: aiohttp.ClientResponse) -> Page:
    if response.status >= 400:
        raise ToolError(f"{response.url} answered {response.status} {response.reason}.")
    body = bytearray()
    async for chunk in response.content.iter_any():
        body += chunk
        if len(body) > LARGEST_PAGE:
            raise ToolError(f"{response.url} is larger than {LARGEST_PAGE >> 20} MiB.")
    if not re.search(r"^text/|json|xml|javascript|yaml", response.content_type) and not _is_text(body):
        raise ToolError(f"{response.url} is {response.content_type}, not text.")
    text = body.decode(response.charset or "utf-8-sig", errors="replace")
    return Page(
        bytes(body), await asyncio.to_thread(html_text, text) if "html" in response.content_type else text
    )


def _is_text(body: bytearray) -> bool:
    """Servers of source files give all sorts of types, or none."""
    file = decode(bytes(body))
    return file is not None and file.is_utf8


def html_text(html: str) -> str:
    reader = _Reader()
    reader.feed(html)
    reader.close()
    lines = (line.rstrip() for line in "".join(reader.pieces).split("\n"))
    return re.sub(r"\n{3,}", "\n\n", "\n".join(lines)).strip()


class _Reader(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.pieces: list[str] = []
        self._unseen = 0
        self._preformatted = False
        self._link: str | None = None

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self._unseen += tag in UNSEEN
        self._preformatted |= tag == "pre"
        if tag == "a":
            self._link = dict(attrs).get("href")
        elif tag in ("td", "th"):
            self.pieces.append(" | ")
        elif BLOCK.fullmatch(tag):
            self.pieces.append("\n- " if tag == "li" else "\n")

    def handle_endtag(self, tag: str) -> None:
        self._unseen = max(self._unseen - (tag in UNSEEN), 0)
        self._preformatted &= tag != "pre"
        if tag == "a" and self._link and not self._link.startswith("#"):
            self.pieces.append(f" ({self._link})")
        elif tag != "li" and BLOCK.fullmatch(tag):
            self.pieces.append("\n")

    def handle_data(self, data: str) -> None:
        if not self._unseen:
            self.pieces.append(data if self._preformatted else re.sub(r"\s+", " ", data))
