"""The `openai-chat` format: Chat Completions, and the servers that imitate it."""
