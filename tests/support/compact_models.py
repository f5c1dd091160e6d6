"""Random sysone models and their records. It needs sysone."""

import json

import numpy as np
import torch
from safetensors.torch import save_file
from sysone.heads import CompactHead

from tests.support.workloads import hidden_states, option_ids, save_states


def write_compact_model(folder, hidden_size, head_dim, head_layers, seed=0):
    torch.manual_seed(seed)
    tensors = CompactHead(hidden_size, head_dim, head_layers, 0.0).state_dict()
    folder.mkdir(parents=True, exist_ok=True)
    moved = {
        name: t + (0.2 if t.ndim == 1 else t.shape[1] ** -0.5) * torch.randn_like(t) for name, t in tensors.items()
    }
    save_file(moved, folder / "head.safetensors")
    config = {
        "format": "sysone",
        "params": {"head_layers": head_layers},
        "fitted": {"hidden_size": hidden_size, "head_dim": head_dim},
        "type_names": ["choice", "score", "noul"],
        "temperatures": {"choice": 1.5, "score": 0.8, "noul": 1.0},
        "temperatures_by_options": {"choice": {"6-10": 2.5}},
    }
    (folder / "config.json").write_text(json.dumps(config, indent=2) + "\n")


def write_compact_records(folder, plans, hidden_size, seed=0):
    """A record for each plan, which lists (type, options)."""
    rng = np.random.default_rng(seed)
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "records.jsonl").open("w") as out:
        for index, plan in enumerate(plans):
            questions, row = [], 0
            for number, (kind, count) in enumerate(plan):
                questions.append(
                    {
                        "question_id": f"q{number}",
                        "question_type": kind,
                        "question_span": [row + count, row + count + 1],
                        "option_spans": [[i, i + 1] for i in range(row, row + count)],
                        "option_ids": ["false", "true"] if kind == "noul" else option_ids(kind, count),
                    }
                )
                row += count + 1
            hidden = save_states(folder / f"{index:05}.npy", hidden_states(row, hidden_size, rng), "bfloat16")
            out.write(json.dumps({"id": f"r{index}", "hidden": hidden, "questions": questions}) + "\n")
    return folder / "records.jsonl"
