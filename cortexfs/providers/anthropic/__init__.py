"""The `anthropic` format: the Messages API."""
