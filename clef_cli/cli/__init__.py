"""The commands. Importing them must not import NumPy, so each imports the rest of the package when it runs."""
