"""Joining another Home to this one. `homes` runs the parts in order."""
