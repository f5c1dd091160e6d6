"""Long jobs over the rows of a file: shards, going on past bad rows, and resuming."""
