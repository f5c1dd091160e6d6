"""Files of predictions and labels to checked, joined columns."""
