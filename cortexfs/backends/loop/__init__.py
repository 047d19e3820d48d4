"""Our own agent loop: the `api` backend."""
