"""The version, which the build reads too. Asking `importlib.metadata` would slow every run."""

VERSION = "0.5.0"
