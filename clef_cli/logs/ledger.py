"""Where every answer and label that was read ended up. A gate can be trusted only if none has gone astray."""

from collections import Counter
from dataclasses import dataclass, field

ANSWER_PLACES = (
    "counted",
    "filtered",  # left out by --where
    "unlabeled",
    "failed",  # left out, or counted as wrong, as --missing says
    "replaced",  # a failure that a retry made good
    "unmatched",  # in a comparison, not every run has it
)
LABEL_PLACES = (
    "counted",
    "filtered",
    "missing",  # it has no answer
    "repeated",  # another row or field gives the same label
    "unmatched",
)


@dataclass
class Ledger:
    """The counts of one run. "read" is counted as rows are read, and each place where the join sends something."""

    answers: Counter[str] = field(default_factory=Counter)
    labels: Counter[str] = field(default_factory=Counter)

    def balanced(self) -> dict[str, dict[str, int]]:
        """The counts as a report gives them. It is a bug in clef if they do not add up."""
        result = {}
        for what, counts, places in (("answers", self.answers, ANSWER_PLACES), ("labels", self.labels, LABEL_PLACES)):
            if counts["read"] != sum(counts[place] for place in places):
                raise AssertionError(f"the {what} that were read do not add up: {dict(counts)}")
            result[what] = {place: counts[place] for place in ("read", *places)}
        return result
