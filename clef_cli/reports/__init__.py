"""Results as text. Each command's result becomes one `Document`, and each format renders that."""
