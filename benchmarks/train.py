"""The vae-sweep side of the trainer benchmarks, with the output format of baselines/trainers.py.

Usage: python benchmarks/train.py EPOCHS SETTINGS_AS_JSON
"""

import json
import sys
import time

import torch

import vae
from vae.evaluation.validation import evaluate_elbo


def main() -> None:
    data = vae.load_data("mnist", validation="test")
    device = "cuda" if torch.cuda.is_available() else "cpu"
    test = torch.tensor(data.validation).to(device)
    start = time.perf_counter()
    trainer = vae.Trainer(vae.Settings(**json.loads(sys.argv[2])), data, device=device)
    seconds = time.perf_counter() - start
    for epoch in range(1, int(sys.argv[1]) + 1):
        start = time.perf_counter()
        loss = trainer.train_epoch()
        seconds += time.perf_counter() - start
        score = evaluate_elbo(trainer.model, test).metrics["val_neg_elbo"]
        print(json.dumps({"epoch": epoch, "seconds": seconds, "train_loss": loss, "test_neg_elbo": score}), flush=True)


if __name__ == "__main__":
    main()
