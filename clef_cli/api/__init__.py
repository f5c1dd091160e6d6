"""The public functions, a file for each job. A command parses its flags, calls one of them and renders the result.

Nothing here prints or exits, and all errors are `ClefError`. Wherever a function takes rows, it takes a path (`"-"`
for standard input) or an iterable of dicts. Results are plain dicts, equal to what the commands write as JSON.
"""
