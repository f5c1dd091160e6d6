"""What a user would write in place of `clef eval` for a flat log: `python -m tests.bench.pandas_peer FILE`."""

import json
import sys

import numpy as np
import pandas as pd
from sklearn import metrics


def main(path):
    if path.endswith(".csv"):
        rows = pd.read_csv(path)
        p = rows.filter(like="probabilities.").rename(columns=lambda name: name.partition(".")[2])
    else:
        rows = pd.read_json(path, lines=True)
        p = pd.DataFrame(rows["probabilities"].tolist())
    p = p.sort_index(axis=1)
    truth, guess, confidence = p.columns.get_indexer(rows["label"]), p.to_numpy().argmax(1), p.max(axis=1)
    gap = p.to_numpy() - np.eye(p.shape[1])[truth]
    by_bin = ((truth == guess) - confidence).groupby(np.minimum(14, (confidence * 15).astype(int)))
    precision, recall, f1, _ = metrics.precision_recall_fscore_support(truth, guess)
    report = {
        "accuracy": metrics.accuracy_score(truth, guess),
        "distance": abs(gap).sum(1).mean() / 2,
        "log_loss": metrics.log_loss(truth, p.to_numpy()),
        "brier": (gap**2).sum(1).mean(),
        "ece": by_bin.sum().abs().sum() / len(rows),
        "macro_f1": f1.mean(),
        "by_option": dict(zip(p.columns, np.transpose([precision, recall, f1]).tolist(), strict=True)),
    }
    print(json.dumps(report))


if __name__ == "__main__":
    main(sys.argv[1])
