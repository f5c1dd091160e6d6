"""Fitting a calibration to labelled answers, and applying one."""
