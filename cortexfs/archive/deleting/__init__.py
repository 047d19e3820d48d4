"""Taking sessions out of a Home, for good."""
