"""Fitting a calibration to labelled answers, with guarantees of accuracy, recall and precision."""
