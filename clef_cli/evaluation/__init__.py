"""Predictions and labels to metrics, gates and comparisons. No weights are needed here."""
