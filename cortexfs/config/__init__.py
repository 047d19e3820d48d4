"""Hand-edited files: settings, profiles, agents, templates and prompts."""
