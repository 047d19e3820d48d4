"""From the files that people write to the agents and templates that run."""
