"""The projected tokens that options and questions attend to."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np

from clef_cli.forward.inputs import Floats, Ints, first_rows

_SHORT_VALUES = 1 << 15  # for a memory below this size, NumPy's calls cost more than a padded copy


class Memory(NamedTuple):
    """The memory of one record, or of B short neighbours. It is `rows` times `scale`, which is never formed."""

    rows: Floats  # [B, T, W]
    scale: Floats | None = None  # [B, 1, T]
    present: Floats | None = None  # [B, 1, T], 0 for padding and 1 for a token

    def part(self, tokens: slice) -> "Memory":
        return Memory(self.rows[:, tokens], *(None if x is None else x[..., tokens] for x in self[1:]))


def split_memory(rows: Floats, scale: Floats, lengths: Ints, shapes: Sequence[tuple[int, int]]) -> Iterator[Memory]:
    """The records' stacked rows [T, W] and scales [T] as memories, in order.

    Short neighbours share one if their lengths are alike and their `shapes`, questions and options, are equal.
    """
    starts, sizes, width = first_rows(lengths), lengths.tolist(), rows.shape[1]

    def sharing(record: int) -> object:
        return (shapes[record], sizes[record].bit_length()) if sizes[record] * width < _SHORT_VALUES else record

    for _, neighbours in groupby(range(len(sizes)), sharing):
        records = list(neighbours)
        if len(records) == 1:
            own = slice(starts[records[0]], starts[records[0]] + sizes[records[0]])
            yield Memory(rows[None, own], scale[None, None, own])
        else:  # the padding repeats a record's last token, so that it changes no largest score
            places, ends = np.arange(lengths[records].max()), lengths[records, None]
            padded = starts[records, None] + np.minimum(places, ends - 1)
            yield Memory(rows[padded], scale[padded][:, None], (places < ends)[:, None].astype(np.float32))
