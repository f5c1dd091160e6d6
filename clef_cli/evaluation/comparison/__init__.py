"""Runs set against a base run."""
