"""The two heads, in float32 NumPy: arrays in, logits out. Nothing here touches a file, a clock or a terminal.

Read it in this order: `inputs`, `layers`, `memory`, `attention`, `tokens`, then `joint` and `compact`.

Axes:

    B  records in a batch       H  hidden_size, the backbone's width
    T  tokens                   W  the head's own width
    Q  questions                F  the feedforward width
    O  options                  A  attention heads
    N  rows of any kind         D  W / A, the width of one attention head

A batch's rows are stacked, not padded, and a `counts` array says how many rows each has.
"""
