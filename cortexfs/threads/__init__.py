"""Relays of agents through a template."""
