"""Finding, reading and checking a model's parts: its head, config, lm_head, adapter and backbone."""
