"""Requests to prompts to hidden states. This is the only place that imports torch."""
