"""What agents can do: tools, permissions, the sandbox and child processes."""
