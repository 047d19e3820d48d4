"""What comes back from a child: its progress, its result, and the contract that this must meet."""
