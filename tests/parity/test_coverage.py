"""The intervals' coverage and width over the whole grid. Run with -s to see the figures."""

import numpy as np
import pytest
from scipy.stats import beta

from tests.support.coverage import coverage, simulate, truth

RECORDS = [24, 60, 200, 1000]
ACCURACIES = [0.6, 0.9, 0.95, 0.99]
DESIGNS = [(1, 0), (4, 0), (4, 0.5), (4, 1), (10, 0.3)]  # a record's questions, and the correlation of their mistakes


@pytest.mark.parametrize(("size", "correlation"), DESIGNS)
@pytest.mark.parametrize("records", RECORDS)
@pytest.mark.parametrize("accuracy", ACCURACIES)
def test_coverage(accuracy, records, size, correlation):
    """A metric's trials stop once its coverage is clearly enough; a doubtful one gets up to 3,000."""
    batch, true_values = int(np.clip(300_000 // (records * size), 50, 250)), truth(accuracy, 1_000_000)
    found, doubtful = {name: [] for name in true_values}, set(true_values)
    for number in range(1, 3000 // batch + 1):
        pair = simulate(batch, records, size, correlation, accuracy, seed=[number, records, size, int(100 * accuracy)])
        for name, share in coverage(pair, true_values, doubtful).items():
            found[name].append(share)
        error = np.sqrt(0.93 * 0.07 / (number * batch))
        if not (doubtful := {name for name in doubtful if np.mean(found[name]) < 0.93 + error / 2}):
            break
    shares = {name: round(float(np.mean(batches)), 3) for name, batches in found.items()}
    print(accuracy, records, size, correlation, number * batch, shares)
    assert min(shares.values()) >= 0.93, shares


@pytest.mark.parametrize("size", [1, 4])
@pytest.mark.parametrize("records", RECORDS)
@pytest.mark.parametrize("accuracy", ACCURACIES)
def test_width_beside_clopper_pearsons(accuracy, records, size):
    measured = simulate(50_000 // records, records, size, 0, accuracy, seed=1).base.by("question_id")
    ours, n = measured.sample("accuracy").interval(measured.groups), records * size
    right = (measured.values("accuracy") * n).round()
    low = np.nan_to_num(beta.ppf(0.025, right, n - right + 1))
    high = np.nan_to_num(beta.ppf(0.975, right + 1, n - right), nan=1)
    ratio = np.diff(ours).mean() / (high - low).mean()
    print(accuracy, records, size, round(ratio, 2))
    if size == 1:
        np.testing.assert_allclose(ours, np.stack([low, high], 1), rtol=0, atol=1e-4)
    elif n * (1 - accuracy) > 3:
        assert ratio <= 1.2
    else:  # with hardly a mistake, nothing shows that a record's answers are independent
        assert ratio <= 2.2
