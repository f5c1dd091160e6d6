"""Records to predictions: checking, batching, and wording the answers."""
