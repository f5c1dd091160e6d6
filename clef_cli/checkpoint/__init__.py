"""Finding, reading and checking a model's parts: its head, config, table, adapter and backbone."""
