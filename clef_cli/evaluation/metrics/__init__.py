"""Labelled answers to metrics by group, with their intervals and gates."""
