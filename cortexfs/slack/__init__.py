"""Threads from Slack: commands in, progress and results out. Only `connection` knows Slack's API."""
