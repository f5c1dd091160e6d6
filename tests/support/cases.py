"""Seeded random cases and hard cases, for both the quick oracle and the release."""

import numpy as np

from tests.support.workloads import TYPES, write_model, write_records

VOCABULARY = 300

# Changes to a record's hidden states that a folded or float32 norm gets wrong unless it takes care.
HARD_STATES = {
    "mean 100 and deviation 2": lambda h: 100 + 2 * (h - h.mean()) / h.std(),
    "a constant last row of 7.3": lambda h: np.vstack([h[:-1], np.full_like(h[:1], 7.3)]),
    "a constant last row of 100.1": lambda h: np.vstack([h[:-1], np.full_like(h[:1], 100.1)]),
    "all zero": np.zeros_like,
    "tiny": lambda h: h * 1e-6,
    "too large to square in float32": lambda h: h * 1e25,
}


def random_case(folder, seed):
    """A model with a random config, and records on both sides of the attention switch."""
    rng = np.random.default_rng(seed)
    heads = int(rng.choice([1, 2, 3, 8]))
    config = {
        "hidden_size": int(rng.integers(24, 100)),
        "width": heads * int(rng.integers(-(-16 // heads), 21)),
        "routing_layers": int(rng.integers(4)),
        "layers": int(rng.integers(4)),
        "heads": heads,
        "feedforward": int(rng.integers(1, 70)),
    }

    def plan(questions, most):
        return [(kind, 2 if kind == "noul" else int(rng.integers(1, most))) for kind in rng.choice(TYPES, questions)]

    parts = [
        (3, (1, 60), plan(1, 4)),
        (2, (1, 2500), plan(3, 8)),
        (1, (1, 50), plan(30, 6)),
        (1, (1, 9), [("choice", 90)]),
    ]
    write_model(folder / "model", config, VOCABULARY, rng)
    return write_records(folder, parts, config["hidden_size"], VOCABULARY, rng, shared_schema=bool(seed % 2))


def noul(probability, **more):
    return {"type": "noul", "noul": probability, **more}


def choice(**probabilities):
    return {"type": "choice", "probabilities": probabilities}


def single_question(*pairs):
    """Predictions and labels for one question, q, from pairs of an answer and its label."""
    return (
        [{"id": f"r{i}", "answers": {"q": answer}} for i, (answer, _) in enumerate(pairs, 1)],
        [{"id": f"r{i}", "expected": {"q": label}} for i, (_, label) in enumerate(pairs, 1)],
    )
