"""How a run's metrics differ from the base's, on the same labels."""

from typing import NamedTuple

from clef_cli.evaluation.metrics.grading import Grades
from clef_cli.evaluation.metrics.groupings import grouping
from clef_cli.evaluation.metrics.intervals import Sample
from clef_cli.evaluation.metrics.measurements import Measurements, Metric, by_name, counting
from clef_cli.ragged import Doubles


class Changes(Measurements):
    """A run's metrics less the base's."""

    def __init__(self, base: Measurements, new: Measurements) -> None:
        super().__init__(new.basis, new.answers, new.grouping, new.groups, new.metrics)
        self.base, self.new = base, new

    def values(self, name: str) -> Doubles:
        return self.new.values(name) - self.base.values(name)

    def sample(self, name: str) -> Sample | None:
        """Paired, answer by answer. Groups by option have other members in each run, and so no such sample."""
        base, new = self.base.sample(name), self.new.sample(name)
        return new.less(base) if base and new and self.base.groups is self.new.groups else None

    def reported(self, *, with_intervals: bool = False) -> list[str]:
        return [name for name in super().reported() if not self.metrics[name].is_count]


class Pair(NamedTuple):
    base: Grades
    new: Grades

    def changes(self, name: str) -> Changes:
        return Changes(self.base.by(name), self.new.by(name))

    def by(self, name: str) -> Measurements:
        terms = self.new.terms
        return Measurements(self, terms.answers, grouping(name), terms.groupings[name], PAIR_METRICS)


PAIR_METRICS: dict[str, Metric[Pair]] = by_name(
    counting("fixed", "higher", lambda pair, groups: groups.sum(pair.new.terms.right & ~pair.base.terms.right)),
    counting("broken", "lower", lambda pair, groups: groups.sum(pair.base.terms.right & ~pair.new.terms.right)),
)
