"""Reading logs: files of predictions and labels become the arrays that the metrics work on.

Rows are read one at a time, in ordinary Python, and NumPy comes in once, at the end. `load` is the way in, and
`pipeline` calls the stages in order. docs/logs.md states the rules, and docs/architecture.md lists the stages.
"""
