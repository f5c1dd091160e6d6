"""Predictions and labels to metrics, gates, comparisons and calibrations. No weights are needed here.

Arrays are columns: [N] has a value for each question asked, [O] one for each of their options, [R] one for each
record and [G] one for each group. A leading [B] axis holds resamples.
"""
