"""Where the page's files are, and the address that opens it."""

from pathlib import Path

from cortexfs.home.lock import Owner

PAGES = Path(__file__).with_name("page")


def page_address(owner: Owner) -> str:
    """The token is in the fragment, which a browser keeps to itself."""
    return f"{owner.url}/#token={owner.token}"
