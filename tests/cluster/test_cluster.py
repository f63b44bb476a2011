import shutil

import numpy as np
import pytest
from virtual_hosts import wait_until

import vae

# Each training step, which is one epoch here, takes 0.1 s and appends a character to a file on its node.
SLOW_NETWORK_CODE = """
import pathlib, time
from torch import nn

class StepCounter(nn.Module):
    def forward(self, x):
        if self.training:
            time.sleep(0.1)
            with open(pathlib.Path.home() / "steps", "a") as steps:
                steps.write(".")
        return x

def build(shape, z_dim):
    encoder = nn.Sequential(StepCounter(), nn.Flatten(), nn.Linear(784, 2 * z_dim))
    return encoder, nn.Sequential(nn.Linear(z_dim, 784), nn.Unflatten(1, shape))
"""
CUSTOM_SPEC = "data: digits.npy\nasha: false\nspace: {network: 'slow:build', z_dim: [2, 4], batch_size: 500}\n"


def count_steps(host):
    return len((host.home / "steps").read_text()) if (host.home / "steps").exists() else 0


def get_epoch_counts(status):
    return [trial["epochs"] for trial in status["trials"]]


def write_custom_sweep(directory, digits):
    np.save(directory / "digits.npy", digits.train[:200])
    (directory / "slow.py").write_text(SLOW_NETWORK_CODE)
    (directory / "custom.yaml").write_text(CUSTOM_SPEC)


def evaluate_mlflow_expression(host, uri, expression):
    code = f"import mlflow; client = mlflow.MlflowClient(); print({expression})"
    return host.run_command(
        "python", "-c", code, MLFLOW_TRACKING_URI=uri, MLFLOW_DISABLE_TELEMETRY="true"
    ).stdout.strip()


@pytest.fixture
def start_worker(virtual_network, start_service, head):
    """A function that starts a worker. Teardown stops the workers, and waits until Ray marks them as dead."""
    hosts = []
    yield lambda name, *extra_arguments: hosts.append(start_service("worker", *extra_arguments, name=name)) or hosts[-1]
    for host in hosts:
        host.stop_service()
    assert_only_head_code = "import ray; ray.init('auto'); assert sum(node['Alive'] for node in ray.nodes()) == 1"
    head.wait_until_command_succeeds("python", "-c", assert_only_head_code)


def test_compose_runs_beta_sweep_and_another_host_generates_from_tracking_uri(
    virtual_network, read_compose_services, head, start_worker
):
    worker, laptop = start_worker("worker"), virtual_network.start_host("laptop")
    service = read_compose_services()["sweep"]
    output = laptop.run_command(*service["entrypoint"], *service["command"], **service["environment"]).stdout
    status = head.get_status("beta")
    assert f"Best: trial {status['best']}" in output and "behind" not in output
    assert len(status["trials"]) == 24 and status["trials"][0]["metrics"]["val_neg_elbo"] < 110
    assert [path.name for path in (worker.home / ".cache/vae-sweep").iterdir()] == ["received"]
    assert not any(worker.workspace.iterdir())

    uri = "http://mlflow:5000"
    assert evaluate_mlflow_expression(laptop, uri, "len(client.search_runs(['1'], \"status = 'FINISHED'\"))") == "25"
    laptop.run_command("python", "-m", "sweep.generate", "-n", 4, "--out", "images.npy", MLFLOW_TRACKING_URI=uri)
    best_model = vae.load(
        status["trials"][0]["checkpoint"].replace(str(virtual_network.private_directory), str(head.disk))
    )
    np.testing.assert_allclose(np.load(laptop.workspace / "images.npy"), best_model.sample(4, seed=0), atol=1e-5)
    assert [path.name for path in laptop.workspace.iterdir()] == ["images.npy"]


def test_added_node_gets_trials_and_trial_of_killed_node_resumes_from_s3(
    virtual_network, read_compose_services, head, s3_environment, team_server_uri, digits
):
    def start_s3_worker(name):
        host = virtual_network.start_host(name, has_project=False)
        host.environment |= read_compose_services()["worker"]["environment"] | s3_environment
        host.start_command(*read_compose_services()["worker"]["command"], "--num-cpus", 1)
        return host

    write_custom_sweep(head.workspace, digits)
    first_worker = start_s3_worker("worker")
    first_worker.wait_until_command_succeeds(*read_compose_services()["worker"]["healthcheck"]["test"][1:])
    command = (
        "python -m sweep.run custom.yaml name=moving epochs=250 storage=s3://sweeps/team resources.address=head:6379"
    )
    driver = head.start_command(*command.split(), MLFLOW_TRACKING_URI=team_server_uri, **s3_environment)
    wait_until(lambda: count_steps(first_worker) or driver.poll() is not None)
    second_worker = start_s3_worker("worker2")
    wait_until(
        lambda: (
            (count_steps(second_worker) and max(get_epoch_counts(head.get_status("moving"))) >= 100)
            or driver.poll() is not None
        )
    )
    first_worker.stop()
    assert driver.wait(timeout=400) == 0, (head.disk / "output.log").read_text()

    status = head.get_status("moving")
    assert get_epoch_counts(status) == [250, 250] and 100 <= count_steps(first_worker) < 250
    # A restart from epoch 0 would repeat at least 100 steps.
    assert count_steps(first_worker) + count_steps(second_worker) < 500 + 50
    checkpoint = status["trials"][0]["checkpoint"]
    assert checkpoint.startswith("s3://sweeps/team/") and not (head.workspace / "sweeps/moving/trials").exists()
    trials_uri = checkpoint.rsplit("/", 2)[0]
    list_files_code = (
        f"from sweep.store.file_stores import S3FileStore; print(sorted(S3FileStore('{trials_uri}').list_files('1')))"
    )
    assert head.run_command("python", "-c", list_files_code, **s3_environment).stdout.count("epoch-") == 1

    head.run_command("python -m sweep.generate moving -n 2 --out here.npy", **s3_environment)
    laptop = virtual_network.start_host("laptop")
    shutil.copy(head.workspace / "slow.py", laptop.workspace)
    laptop.run_command(
        "python -m sweep.generate moving -n 2 --out there.npy --network slow:build",
        MLFLOW_TRACKING_URI=team_server_uri,
    )
    assert np.array_equal(np.load(head.workspace / "here.npy"), np.load(laptop.workspace / "there.npy"))
    history_length_expression = f"len(client.get_metric_history('{status['trials'][0]['run_id']}', 'val_kl'))"
    assert evaluate_mlflow_expression(laptop, team_server_uri, history_length_expression) == "250"
    head.run_command("python -m sweep.resume moving --epochs 2", MLFLOW_TRACKING_URI=team_server_uri, **s3_environment)
    unauthorized_result = laptop.run_command(
        "python", "-m", "sweep.generate", exit_code=1, MLFLOW_TRACKING_URI="http://admin:hunter2@team:5000"
    )
    assert "hunter2" not in unauthorized_result.stderr and "Traceback" not in unauthorized_result.stderr
    second_worker.stop()

    head.run_command("python -m sweep.delete moving --yes", MLFLOW_TRACKING_URI=team_server_uri, **s3_environment)
    assert head.run_command("python", "-c", list_files_code, **s3_environment).stdout.strip() == "[]"
    assert (
        evaluate_mlflow_expression(laptop, team_server_uri, "client.search_registered_models(\"name = 'moving'\")")
        == "[]"
    )


def test_ray_job_uses_gpu_node_of_mixed_cluster_and_shared_storage(
    virtual_network, read_compose_services, head, start_worker, digits
):
    cpu_worker, gpu_worker = start_worker("worker"), start_worker("worker2", "--num-gpus", 1)
    laptop = virtual_network.start_host("laptop")
    write_custom_sweep(laptop.workspace, digits)
    submit = "ray job submit --address http://head:8265 --working-dir . -- python -m sweep.run custom.yaml epochs=3"
    output = laptop.run_command(
        *submit.split(),
        "objective=samples",
        f"storage={virtual_network.shared_directory}",
        **read_compose_services()["sweep"]["environment"],
    ).stdout
    assert "0.25 of a GPU" in output and (count_steps(cpu_worker), count_steps(gpu_worker)) == (0, 6)
    assert len(list(virtual_network.shared_directory.glob("*/trials/*/state.safetensors"))) == 2
    assert (head.home / "vae-sweep-workspace/sweeps/custom/report.html").exists()


@pytest.mark.parametrize(
    ("override", "environment", "exit_code", "message"),
    [
        ("resources.address=head:1", {}, 1, "cannot reach the Ray cluster at head:1"),
        ("resources.address=http://head:8265", {}, 2, "the head node's HOST:PORT"),
        ("resources.address=head:6379", {"RAY_AUTH_TOKEN": "wrong"}, 1, "cannot join the Ray cluster"),
        ("resources.cpus=64", {}, 2, "each trial requests 64 CPUs"),
    ],
)
def test_unusable_cluster_is_rejected_with_cause(head, override, environment, exit_code, message):
    result = head.run_command(
        "python", "-m", "sweep.run", "search_spaces/beta.yaml", override, exit_code=exit_code, **environment
    )
    assert message in result.stderr and "Traceback" not in result.stderr


AUTOSCALER_V2 = {
    "RAY_enable_autoscaler_v2": "1",
    "RAY_CLOUD_INSTANCE_ID": "f" * 51 + "00000",
    "RAY_NODE_TYPE_NAME": "ray.head.default",
}
AUTOSCALER_CONFIG = """
cluster_name: elastic
max_workers: 2
provider:
  type: external
  module: ray.autoscaler._private.fake_multi_node.node_provider.FakeMultiNodeProvider
  use_node_id_as_ip: true
  disable_node_updaters: true
  disable_launch_config_check: true
available_node_types:
  ray.head.default: {resources: {CPU: 0}, node_config: {}, max_workers: 0}
  cpu: {resources: {CPU: 1, object_store_memory: 100000000}, node_config: {}, min_workers: 0, max_workers: 2}
head_node_type: ray.head.default
upscaling_speed: 1.0
idle_timeout_minutes: 5
auth: {}
docker: {}
initialization_commands: []
setup_commands: []
head_setup_commands: []
worker_setup_commands: []
head_start_ray_commands: []
worker_start_ray_commands: []
file_mounts: {}
cluster_synced_files: []
file_mounts_sync_continuously: false
rsync_exclude: []
rsync_filter: []
"""


@pytest.mark.parametrize("autoscaler_variables", [{}, AUTOSCALER_V2], ids=["v1", "v2"])
def test_autoscaler_adds_workers_to_empty_cluster(virtual_network, read_compose_services, digits, autoscaler_variables):
    """Uses Ray's real autoscaler, with the node provider that starts nodes on the same host."""
    host, config = virtual_network.start_host("elastic"), read_compose_services()["head"]
    host.environment |= read_compose_services()["worker"]["environment"] | {"RAY_ADDRESS": "elastic:6379"}
    write_custom_sweep(host.workspace, digits)
    (host.workspace / "elastic.yaml").write_text(AUTOSCALER_CONFIG)
    host.start_command(
        *config["command"], "--autoscaling-config", "elastic.yaml", RAY_FAKE_CLUSTER="1", **autoscaler_variables
    )
    host.wait_until_command_succeeds(*config["healthcheck"]["test"][1:])
    host.run_command("python -m sweep.run custom.yaml epochs=150")
    assert get_epoch_counts(host.get_status("custom")) == [150, 150]
    assert (
        host.run_command("python", "-c", "import ray; ray.init('auto'); print(len(ray.nodes()))").stdout.strip() == "3"
    )
    host.stop()
