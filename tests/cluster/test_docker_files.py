import shutil
import subprocess
import tomllib

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from virtual_hosts import ROOT


def test_ports_bind_to_loopback_and_secrets_have_no_default(read_compose_services):
    ports = [port for service in read_compose_services().values() for port in service.get("ports", [])]
    assert {(port["host_ip"], port["published"]) for port in ports} == {("127.0.0.1", "5000"), ("127.0.0.1", "8265")}
    for provided, missing in (("RAY_AUTH_TOKEN", "POSTGRES_PASSWORD"), ("POSTGRES_PASSWORD", "RAY_AUTH_TOKEN")):
        assert f"{missing} is missing a value" in read_compose_services(environment={provided: "x"})


def test_gpu_override_gives_worker_gpus_and_cuda_build(read_compose_services):
    worker = read_compose_services("compose.gpu.yaml")["worker"]
    assert worker["deploy"]["resources"]["reservations"]["devices"][0]["capabilities"] == ["gpu"]
    assert worker["build"]["args"] == {"TORCH_INDEX": ""} and worker["build"]["dockerfile"] == "docker/Dockerfile"


def test_make_secrets_is_idempotent_and_writes_private_file(tmp_path):
    script, env_path = shutil.copy(ROOT / "docker/make-secrets", tmp_path), tmp_path / ".env"
    subprocess.run([script], check=True)
    first_contents = env_path.read_text()
    subprocess.run([script], check=True)
    assert env_path.read_text() == first_contents and env_path.stat().st_mode & 0o077 == 0
    assert [len(line.partition("=")[2]) for line in first_contents.split()] == [64, 64]


def test_pinned_image_versions_satisfy_project_requirements():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    pinned_versions = dict(line.split("==") for line in (ROOT / "docker/requirements.txt").read_text().splitlines()[1:])
    extras = project["optional-dependencies"]
    for requirement in map(Requirement, project["dependencies"] + extras["cluster"] + extras["hdf5"]):
        assert pinned_versions[canonicalize_name(requirement.name)] in requirement.specifier


def test_each_image_is_built_by_one_service(read_compose_services):
    for services in (read_compose_services(), read_compose_services("compose.gpu.yaml")):
        built_images = [service["image"] for service in services.values() if "build" in service]
        assert sorted(built_images) == sorted({service["image"] for service in services.values()} - {"postgres:15"})
