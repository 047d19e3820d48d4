"""The owner's loopback port."""
