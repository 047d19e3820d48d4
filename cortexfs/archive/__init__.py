"""Carries a Home between machines: merge, move, pack, prune and verification."""
