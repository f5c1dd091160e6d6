"""Calibration against SciPy and sysone, and its guarantees in simulation. `pytest -s` prints the manual's table."""

import numpy as np
import pytest
import torch
from scipy.optimize import minimize
from scipy.special import log_softmax
from scipy.stats import binom
from sysone.calibration import fit_temperature

import clef_cli
from clef_cli.calibration.guarantees import Ranking, p_values
from clef_cli.calibration.regression import Examples, Regression
from clef_cli.ragged import Ragged
from tests.support.cases import single_question
from tests.support.simulations import Scenario, distorted, draw_labels, flat, plateau, rare, simulate, softmax

TRIALS = 400
SKEW = np.linspace(-1.5, 1.5, 4)
SCENARIOS = {
    "A calibrated noul": Scenario(distorted(2), 500, "accuracy", 0.9),
    "4 options, temperature 3, skewed": Scenario(distorted(4, 3, SKEW), 500, "accuracy", 0.8),
    "3 options, temperature 3, two decimals": Scenario(distorted(3, 3), 500, "accuracy", 0.85, decimals=2),
    "12 skewed options, ten labels each": Scenario(distorted(12, 1, np.linspace(-3, 3, 12), 1), 120, "accuracy", 0.29),
    "Always just short": Scenario(flat(2, 0.899), 500, "accuracy", 0.9),
    "Just short once biases are fitted": Scenario(flat(4, 0.799, SKEW), 200, "accuracy", 0.8),
    "Just short, copied twice": Scenario(flat(2, 0.899), 100, "accuracy", 0.9, copies=2),
    "Just short, copied five times": Scenario(flat(2, 0.899), 100, "accuracy", 0.9, copies=5),
    "Just short, copied five times, two decimals": Scenario(flat(2, 0.899), 100, "accuracy", 0.9, 2, copies=5),
    "Just short, five repeats": Scenario(flat(2, 0.899), 100, "accuracy", 0.9, repeats=5),
    "3% true": Scenario(rare(0.03, 2.5), 2400, "recall", 0.9),
    "10% true": Scenario(rare(0.1, 3), 1000, "precision", 0.8),
    "Precision always just short": Scenario(plateau(0.799), 300, "precision", 0.8),
}


@pytest.mark.parametrize("name", SCENARIOS)
def test_a_guarantee_is_false_in_at_most_one_trial_of_twenty(name):
    scenario = SCENARIOS[name]
    outcome = simulate(scenario, TRIALS)
    shares = " | ".join(f"{share:.1%}" for share in (outcome.with_biases, outcome.given, outcome.false))
    print(f"\n| {name} | {scenario.records:,} | {scenario.measure} {scenario.target} | {shares} |")
    assert outcome.false <= 0.05


@pytest.mark.parametrize("seed", range(10))
def test_temperatures_equal_sysones(seed):
    rng, logits, targets, pairs = np.random.default_rng(seed), [], [], []
    factor = rng.uniform(1.5, 3) if seed % 2 else rng.uniform(0.55, 0.65)
    for size in rng.integers(2, 9, 400):
        true = 2 * rng.standard_normal(size)
        votes = rng.multinomial(rng.choice([1, 5]), softmax(true))
        logits.append(torch.tensor(factor * true))
        targets.append(torch.tensor(votes / votes.sum()))
        answer = {"type": "choice", "logits": dict(enumerate(logits[-1].tolist()))}
        pairs.append((answer, dict(enumerate(votes.tolist()))))
    found = clef_cli.calibrate(*single_question(*pairs))["calibration"]["temperatures"]["choice"]
    assert found == pytest.approx(fit_temperature(logits, targets), abs=1e-3)


@pytest.mark.parametrize("seed", range(10))
def test_the_regression_finds_scipys_minimum_for_every_group(seed):
    rng, groups = np.random.default_rng(seed), 6
    options, sizes = int(rng.integers(2, 8)), rng.integers(30, 300, groups)
    models = [distorted(options, np.exp(rng.normal(0, 1.5)), rng.normal(0, 2, options)) for _ in sizes]
    logits, truth = map(
        np.vstack, zip(*(model(rng, size) for model, size in zip(models, sizes, strict=True)), strict=True)
    )
    p, targets = softmax(logits).round(2), np.eye(options)[draw_labels(rng, truth)]
    z, zero, group = np.log(p.clip(0.01)), p == 0, np.arange(groups).repeat(sizes)
    examples = Examples(Ragged(np.full(len(z), options)), z.ravel(), zero.ravel(), targets.ravel())
    regression = Regression(examples, group, biases=options)

    def loss(x, rows):
        data = -(targets[rows] * log_softmax(x[0] * z[rows] - x[1] * zero[rows] + x[2:], axis=1)).sum()
        return data + x[1] ** 2 / 18 + (x[2:] ** 2).sum() / 8

    for i, found in enumerate(regression.fit(np.ones(len(z), bool), regression.start, 1e-13)):
        bounds = [(1 / 50, 20), (0, None), *[(None, None)] * options]
        best = minimize(loss, regression.start[i], (group == i,), bounds=bounds, tol=1e-12)
        assert loss(found, group == i) <= best.fun + 1e-7


def test_p_values_equal_scipys():
    rng = np.random.default_rng(0)
    answers, target = np.exp(rng.uniform(0, 14, 2000)).astype(int), rng.uniform(0.01, 0.999, 2000)
    mistakes = binom.ppf(rng.uniform(1e-6, 0.3, 2000), answers, 1 - target).astype(int)
    tested = mistakes < answers * (1 - target)
    expected = np.where(tested, binom.cdf(mistakes, answers, 1 - target), 1)
    np.testing.assert_allclose(p_values(mistakes, answers, target), expected, rtol=1e-5)


@pytest.mark.parametrize(("answers", "target"), [(40, 0.9), (100, 0.9), (1000, 0.99), (12, 0.6)])
def test_one_candidate_passes_exactly_when_the_binomial_test_does(answers, target):
    for mistakes in range(answers // 2):
        ranking = Ranking(np.zeros(answers, int), np.full(answers, 0.8), np.arange(answers) >= mistakes)
        shown = ranking.lowest_certified(np.array([0]), np.array([target]))[0] >= 0
        assert shown == (binom.cdf(mistakes, answers, 1 - target) <= 0.05)
