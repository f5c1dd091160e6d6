"""Asking a SystemOne server, for `clef predict --url`. This is the only package that imports httpx."""
