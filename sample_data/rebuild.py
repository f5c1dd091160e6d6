"""Rebuild this folder: extract the tickets with SmolLM2, then train Cloudflare's PyTorch head on them.

Run it with `make sample`. It downloads the backbone, and takes about ten minutes on two cores.
"""

import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import tickets
import torch
from clef_finetune.jsm import load_jsm
from safetensors.torch import save_file
from transformers import AutoModelForCausalLM

HERE = Path(__file__).parent
BACKBONE = "HuggingFaceTB/SmolLM2-135M-Instruct"
CONFIG = {"hidden_size": 576, "width": 64, "routing_layers": 2, "layers": 4, "heads": 4, "feedforward": 128}
TRAINING_TICKETS = 600
EPOCHS = 12
BATCH = 8
RATE = 4e-4

release = load_jsm()


def write_lines(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")


def extract(requests, folder):
    folder.mkdir()
    write_lines(folder / "requests.jsonl", requests)
    flags = ["--backbone", BACKBONE, "--device", "cpu", "--dtype", "float32", "--store", "float16"]
    command = [sys.executable, "-m", "clef_cli", "extract", folder / "requests.jsonl", "-o", folder, *flags]
    subprocess.run(command, check=True)
    return [json.loads(line) for line in (folder / "records.jsonl").read_text(encoding="utf-8").splitlines()]


def loss(head, table, record, folder):
    questions = [q | {"question_type": release.QUESTION_TYPES[q["question_type"]]} for q in record["questions"]]
    encoded = release.EncodedRecord(record["input_ids"], [release.EncodedQuestion(**q) for q in questions], "")
    hidden, ids = torch.from_numpy(np.load(folder / record["hidden"])).float(), torch.tensor([record["input_ids"]])
    [logits] = head(hidden[None], ids, torch.ones_like(ids), [encoded], table)
    labels = [torch.tensor(q["option_ids"].index(str(record["expected"][q["question_id"]]))) for q in questions]
    pairs = zip(logits, labels, strict=True)
    return sum(torch.nn.functional.cross_entropy(*pair, label_smoothing=0.05) for pair in pairs) / len(labels)


@torch.no_grad()
def standardise(norm, records, folder):
    """Start the input norm with each channel at mean 0 and deviation 1; a few huge channels would drown the rest."""
    rows = norm(torch.cat([torch.from_numpy(np.load(folder / record["hidden"])).float() for record in records[:50]]))
    norm.weight.copy_(1 / rows.std(0))
    norm.bias.copy_(-rows.mean(0) / rows.std(0))


def train(records, folder):
    torch.manual_seed(0)
    torch.set_num_threads(1)  # the head is too small to gain from more
    table = AutoModelForCausalLM.from_pretrained(BACKBONE).get_output_embeddings().weight.detach().float()
    head = release.JointSchemaHead(**CONFIG, dropout=0.1)
    standardise(head.hidden_norm, records, folder)
    optimiser = torch.optim.AdamW(head.parameters(), weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, RATE, total_steps=EPOCHS * len(records) // BATCH)
    for epoch in range(EPOCHS):
        losses = []
        for batch in torch.randperm(len(records)).split(BATCH):
            value = sum(loss(head, table, records[i], folder) for i in batch) / len(batch)
            optimiser.zero_grad()
            value.backward()
            torch.nn.utils.clip_grad_norm_(head.parameters(), 1.0)
            optimiser.step()
            schedule.step()
            losses.append(value.item())
        print(f"epoch {epoch + 1}: loss {np.mean(losses):.3f}", file=sys.stderr)
    return head


def main():
    with tempfile.TemporaryDirectory() as temporary:
        training, held_out = Path(temporary, "training"), Path(temporary, "held_out")
        head = train(extract(tickets.training(TRAINING_TICKETS), training), training)
        extract(tickets.held_out(), held_out)
        for name in ("hidden", "lexical"):
            shutil.rmtree(HERE / name, ignore_errors=True)
            shutil.copytree(held_out / name, HERE / name)
        for name in ("requests.jsonl", "records.jsonl"):
            shutil.copyfile(held_out / name, HERE / name)
    labels = [{key: request[key] for key in ("id", "category", "expected")} for request in tickets.held_out()]
    write_lines(HERE / "labels.jsonl", labels)
    (HERE / "model").mkdir(exist_ok=True)
    save_file({name: t.bfloat16() for name, t in head.state_dict().items()}, HERE / "model/joint_head.safetensors")
    (HERE / "model/joint_head_config.json").write_text(json.dumps(CONFIG, indent=2) + "\n")


if __name__ == "__main__":
    main()
