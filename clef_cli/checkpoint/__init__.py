"""Finding and checking a head, its config and its table."""
