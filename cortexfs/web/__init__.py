"""The web page: plain files that the server hands out as they are, and that use only the HTTP API."""
