"""Tests of the Python API in a Jupyter kernel."""

from jupyter_client.manager import run_kernel

SETUP_CELL = """
import logging, os, random, signal, sys, mlflow, numpy, torch, sweep

logging.basicConfig(level=logging.INFO)
mlflow.set_tracking_uri("sqlite:///mine.db")
os.environ.pop("MLFLOW_TRACKING_URI", None)
mlflow.start_run()

def get_global_state():
    root = logging.getLogger()
    return {
        "logging": (root.level, root.handlers[:], root.manager.disable, logging.getLogRecordFactory()),
        "random": random.getstate(),
        "numpy": numpy.random.get_state()[1].tolist(),
        "torch": torch.get_rng_state().tolist(),
        "mlflow": (mlflow.active_run().info.run_id, mlflow.get_tracking_uri()),
        "process": (sys.stdout, sys.stderr, sys.excepthook, signal.getsignal(signal.SIGTERM), torch.get_num_threads()),
    }

before = get_global_state()
"""
SWEEP_CELL = """
spec = {"name": "cell", "trials": 2, "epochs": 2, "space": {"z_dim": (2, 4, 8), "hidden": 16}}
spec["resources"] = {"cpus": 1, "concurrency": 1}
first = sweep.run_sweep(spec).trials()
results = sweep.run_sweep(spec, "trials=3")
results.resume(epochs=1)
trials = sweep.open_sweep("cell").trials()
assert (len(first), sorted(trials.z_dim), trials.extra_epochs.tolist()) == (2, [2, 4, 8], [1, 0, 0])
assert trials.val_neg_elbo.is_monotonic_increasing and results.report().exists()
assert torch.equal(results.model().sample(2, 0), sweep.load_model("models:/cell@best").sample(2, 0))
print("changed:", [key for key, value in get_global_state().items() if value != before[key]])
"""


def test_notebook_runs_two_sweeps_without_library_output_or_global_state_changes(workspace):
    with run_kernel(cwd=workspace.path, env=workspace.environment) as kernel:
        for cell in (SETUP_CELL, SWEEP_CELL):
            messages = []
            reply = kernel.execute_interactive(cell, output_hook=messages.append, timeout=180)["content"]
            assert reply["status"] == "ok", reply["evalue"]
    output = "".join(message["content"].get("text", "") for message in messages)
    assert "changed: []" in output and output.count("Sweep cell") == 2, output
    assert "Ray" not in output and "WARNING" not in output and "\tINFO" not in output, output
    workspace.assert_sweep_complete(trial_count=3, name="cell")
