"""PyOD's VAE, isolation forest and kNN, with their defaults.

Usage: outliers.py SPLIT.npz
"""

import json
import sys

import numpy as np
from pyod.models.iforest import IForest
from pyod.models.knn import KNN
from pyod.models.vae import VAE
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import StandardScaler

split = np.load(sys.argv[1])
scaler = StandardScaler().fit(split["normal"])
normal, others = scaler.transform(split["normal"]), scaler.transform(split["others"])
detectors = {"PyOD VAE": VAE(verbose=0, random_state=0), "forest": IForest(random_state=0), "kNN": KNN()}
scores = {name: detector.fit(normal).decision_function(others) for name, detector in detectors.items()}
print(json.dumps({name: roc_auc_score(split["is_outlier"], values) for name, values in scores.items()}))
