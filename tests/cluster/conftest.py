"""The services of docker/compose.yaml, each started on a separate virtual host with its configured command.

These tests need root, iproute2, PostgreSQL, SeaweedFS and docker-compose: see `make test-cluster`.
"""

import json
import os
import secrets
import shutil
import subprocess
from pathlib import Path

import pytest
from virtual_hosts import ROOT, VirtualNetwork

SECRETS = {"POSTGRES_PASSWORD": secrets.token_hex(), "RAY_AUTH_TOKEN": secrets.token_hex()}


@pytest.fixture(scope="session")
def read_compose_services():
    def read_services(*files, environment=SECRETS):
        options = [part for file in ("compose.yaml", *files) for part in ("-f", ROOT / "docker" / file)]
        command = [
            "docker-compose",
            *options,
            "--env-file",
            os.devnull,
            "--profile",
            "run",
            "config",
            "--format",
            "json",
        ]
        result = subprocess.run(command, env={"PATH": os.environ["PATH"]} | environment, capture_output=True, text=True)
        return result.stderr if result.returncode else json.loads(result.stdout)["services"]

    return read_services


@pytest.fixture(scope="session")
def virtual_network():
    virtual_network = VirtualNetwork()
    yield virtual_network
    if not os.environ.get("KEEP_LAB"):
        virtual_network.stop()


@pytest.fixture(scope="session")
def start_service(virtual_network, read_compose_services):
    services = read_compose_services()

    def start(service, *extra_arguments, name=None):
        """Start `service` on a new host. A worker has only the dependencies, and no copy of this project."""
        host, config = virtual_network.start_host(name or service, has_project=service != "worker"), services[service]
        host.environment |= {
            key: value.replace("/workspace", f"{virtual_network.private_directory}/workspace")
            for key, value in config["environment"].items()
        }
        host.service_process = host.start_command(*config["command"], *extra_arguments)
        host.wait_until_command_succeeds(*config["healthcheck"]["test"][1:])
        return host

    return start


@pytest.fixture(scope="session")
def postgres(virtual_network, read_compose_services):
    """Debian's server, set up as the entrypoint of the postgres image would from these variables."""
    host, config = virtual_network.start_host("postgres"), read_compose_services()["postgres"]
    user, password = (config["environment"][f"POSTGRES_{key}"] for key in ("USER", "PASSWORD"))
    bin_directory = max(Path("/usr/lib/postgresql").glob("*/bin"))
    shutil.chown(host.workspace, "postgres")
    (host.workspace / "password").write_text(password)
    as_postgres = ["setpriv", "--reuid=postgres", "--regid=postgres", "--clear-groups"]
    host.run_command(
        *as_postgres, bin_directory / "initdb", "-D", "data", "-U", user, "--pwfile=password", "-A", "scram-sha-256"
    )
    (host.workspace / "data/pg_hba.conf").write_text("host all all all scram-sha-256\n")
    host.start_command(*as_postgres, bin_directory / "postgres", "-D", "data", "-h", "0.0.0.0", "-k", "")
    host.wait_until_command_succeeds(*config["healthcheck"]["test"][1:])
    for database in (user, "team"):
        host.run_command(bin_directory / "createdb", "-h", "127.0.0.1", "-U", user, database, PGPASSWORD=password)
    return host


@pytest.fixture(scope="session")
def head(start_service, postgres):
    start_service("mlflow")
    host = start_service("head")
    shutil.copytree(ROOT / "search_spaces", host.workspace / "search_spaces")
    return host


@pytest.fixture(scope="session")
def s3_environment(virtual_network):
    """The environment variables that give access to a bucket named `sweeps`."""
    host, key = virtual_network.start_host("s3"), secrets.token_hex()
    variables = {"AWS_ACCESS_KEY_ID": "tests", "AWS_SECRET_ACCESS_KEY": key, "AWS_ENDPOINT_URL": "http://s3:8333"}
    host.start_command(
        "weed server -s3 -ip s3 -dir . -master.telemetry=false -master.volumeSizeLimitMB 64 -volume.max 64",
        **variables,
    )
    host.environment |= variables
    bucket = "S3FileSystem(endpoint_override='http://s3:8333', region='us-east-1', allow_bucket_creation=True)"
    host.wait_until_command_succeeds("python", "-c", f"from pyarrow.fs import *; {bucket}.create_dir('sweeps/ready')")
    return variables


@pytest.fixture(scope="session")
def team_server_uri(virtual_network, read_compose_services, postgres):
    """The URI of a second MLflow server, behind basic auth."""
    host, config, password = virtual_network.start_host("team"), read_compose_services()["mlflow"], secrets.token_hex()
    command = [
        part.replace("mlflow:5000", "team:5000").replace("postgres/mlflow", "postgres/team")
        for part in config["command"]
    ]
    auth = {"MLFLOW_AUTH_ADMIN_PASSWORD": password, "MLFLOW_FLASK_SERVER_SECRET_KEY": secrets.token_hex()}
    host.start_command(*command, "--app-name", "basic-auth", "--workers", 1, **config["environment"], **auth)
    host.wait_until_command_succeeds(*config["healthcheck"]["test"][1:])
    return f"http://admin:{password}@team:5000"
