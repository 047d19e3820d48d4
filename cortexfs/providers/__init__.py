"""Model APIs: wire formats, retries and prices."""
