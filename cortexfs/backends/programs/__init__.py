"""Agent programs as backends: Claude Code, Codex, PI and any ACP agent."""
