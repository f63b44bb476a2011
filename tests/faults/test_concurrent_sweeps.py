import subprocess
import sys

UNRELATED_RAY_CODE = """
from sweep.ray_tune import local

with local.start_local_ray():
    import ray

    print("up", flush=True)
    input()
    print(f"jobs {len(ray._private.state.jobs())}, answer {ray.get(ray.remote(lambda: 42).remote())}")
"""


def test_concurrent_sweeps_in_new_workspace_are_isolated(create_workspace, tmp_path):
    """They run next to an unrelated Ray instance, one under `uv run` and one with its output pipe closed."""
    workspace, other_workspace = create_workspace(tmp_path / "shared"), create_workspace(tmp_path / "other")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        [sys.executable, "-c", UNRELATED_RAY_CODE], env=other_workspace.environment, **pipes
    ) as ray_process:
        assert ray_process.stdout.readline() == "up\n"
        arguments = ["tiny.yaml", "trials=2", "resources.concurrency=1"]
        uv_command = [sys.executable, "-m", "uv", "run", "--offline", "--no-project", "--python", sys.executable]
        command = [*uv_command, "python", "-m", "sweep.run", *arguments, "name=left"]
        left_process = subprocess.Popen(command, cwd=workspace.path, env=workspace.environment)
        right_process = workspace.start_command("run", *arguments, "name=right", stderr=subprocess.STDOUT)
        right_process.stdout.readline()
        right_process.stdout.close()
        assert left_process.wait(timeout=120) == right_process.wait(timeout=120) == 0
        for name in ("left", "right"):
            workspace.assert_sweep_complete(trial_count=2, name=name)
        assert "package" not in (workspace.path / "sweeps/left/sweep.log").read_text().replace("site-packages", "")
        assert ray_process.communicate("\n")[0] == "jobs 1, answer 42\n"
