"""JSON Lines, arrays, tensors and safe output. Nothing here knows about a model."""
