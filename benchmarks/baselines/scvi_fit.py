"""scvi-tools' SCVI with its defaults.

Usage: scvi_fit.py SPLIT.npz LATENTS.npz
"""

import json
import sys
import time

import numpy as np
import scvi
from anndata import AnnData

split, scvi.settings.seed = np.load(sys.argv[1]), 0
train, test = AnnData(split["train"]), AnnData(split["test"])
start = time.process_time()
scvi.model.SCVI.setup_anndata(train)
model = scvi.model.SCVI(train)
model.train(enable_progress_bar=False, logger=False)
seconds = time.process_time() - start
np.savez(sys.argv[2], train=model.get_latent_representation(train), test=model.get_latent_representation(test))
nll = -model.get_marginal_ll(test, n_mc_samples=500, return_mean=False).mean()
print(json.dumps({"core_seconds": seconds, "nll": float(nll)}))
