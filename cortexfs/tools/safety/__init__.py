"""What a tool may do: the gate with its rules, and the sandbox."""
