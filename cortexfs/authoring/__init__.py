"""Guarded edits of agents, templates, shells and prompts, and what each would affect."""
