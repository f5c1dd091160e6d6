"""What scoring, extraction and evaluation all speak: questions, field spellings, labels, a calibration."""
