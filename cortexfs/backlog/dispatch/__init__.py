"""Turning ready tasks into threads."""
