"""The user's directories: references to them, snapshots and worktrees."""
