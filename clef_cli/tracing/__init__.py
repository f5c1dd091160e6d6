"""The head's intermediate values, stage by stage, and where a port's first differ from them."""
