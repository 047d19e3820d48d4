"""Wires the parts together and owns the Home. This is the Python API."""
