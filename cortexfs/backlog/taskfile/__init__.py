"""`TASKS.yaml` as text: read, and changed around whatever a person has written there."""
