"""ctgan's TVAE with its defaults.

Usage: tvae.py REAL.csv SYNTHETIC.csv
"""

import json
import sys
import time

import pandas as pd
from ctgan import TVAE

real = pd.read_csv(sys.argv[1], header=None, skipinitialspace=True).rename(columns=str)
start, model = time.process_time(), TVAE()
model.set_random_state(0)
model.fit(real, [name for name in real if real[name].dtype.kind not in "if"])
seconds = time.process_time() - start
model.sample(len(real)).to_csv(sys.argv[2], header=False, index=False)
print(json.dumps({"core_seconds": seconds}))
