"""Plugins that have code: their folders, their approval, and the host that runs them."""

MANIFEST = "plugin.json"
