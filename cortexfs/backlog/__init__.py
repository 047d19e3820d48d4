"""Tasks in `TASKS.yaml`: reading and editing them, dispatching them to threads, and their managers."""
