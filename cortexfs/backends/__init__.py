"""What takes an agent's turn: our own loop or an agent program."""
