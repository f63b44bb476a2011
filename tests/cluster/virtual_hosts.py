"""Virtual hosts in Linux namespaces. Each has its own IP address, processes and files, and no external route."""

import ipaddress
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

ROOT = Path(__file__).parents[2]
HOST_NAMES = ("postgres", "mlflow", "team", "s3", "head", "worker", "worker2", "laptop", "elastic")
ADDRESSES = dict(zip(HOST_NAMES, map(str, ipaddress.ip_network("192.0.2.0/24").hosts()), strict=False))


def _to_arguments(command):
    """Return `command` as strings. A single string is split at whitespace."""
    return command[0].split() if len(command) == 1 else map(str, command)


def wait_until(condition, timeout_seconds=180):
    deadline = time.monotonic() + timeout_seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"the condition was not met within {timeout_seconds} s"
        time.sleep(0.5)
    return result


class Namespaces:
    """A set of namespaces. They exist while a process waits on a pipe, so they cannot outlive the tests."""

    def __init__(self, setup="true"):
        unshare = ["unshare", "--net", "--mount", "--uts", "--pid", "--fork", "--kill-child", "--mount-proc"]
        script = f"set -e; ip link set lo up; {setup}; echo ready; cat > /dev/null"
        self.anchor_process = subprocess.Popen(
            [*unshare, "sh", "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        assert self.anchor_process.stdout.readline() == b"ready\n"
        self.pid = Path(f"/proc/{self.anchor_process.pid}/task/{self.anchor_process.pid}/children").read_text().strip()

    def run_ip_commands(self, *commands):
        subprocess.run(
            ["nsenter", "-t", self.pid, "-n", "ip", "-batch", "-"], input="\n".join(commands), text=True, check=True
        )

    def stop(self):
        self.anchor_process.stdin.close()
        self.anchor_process.wait()


class VirtualNetwork:
    """Virtual hosts that are connected by a bridge."""

    def __init__(self):
        self.directory = Path(tempfile.mkdtemp(prefix="lab", dir="/tmp"))  # short, for Ray's sockets
        self.directory.chmod(0o755)
        self.private_directory, self.shared_directory = self.directory / "own", self.directory / "shared"
        self.private_directory.mkdir(), self.shared_directory.mkdir()
        (self.directory / "hosts").write_text(
            "127.0.0.1 localhost\n" + "".join(f"{ip} {name}\n" for name, ip in ADDRESSES.items())
        )
        self.switch, self.hosts, self.host_count = Namespaces(), {}, 0
        self.switch.run_ip_commands("link add bridge type bridge", "link set bridge up")

    def start_host(self, name, has_project=True):
        """Start a host called `name`, replacing any existing host of that name."""
        if name in self.hosts:
            self.hosts.pop(name).stop()
        self.host_count += 1
        self.hosts[name] = host = Host(self, name, self.directory / "disks" / f"{name}-{self.host_count}", has_project)
        mac = f"02:00:00:00:00:{HOST_NAMES.index(name):02x}"  # fixed, because other hosts cache it
        self.switch.run_ip_commands(
            f"link add port{self.host_count} up master bridge type veth peer eth0 address {mac} netns {host.pid}"
        )
        host.run_ip_commands(f"address add {ADDRESSES[name]}/24 dev eth0", "link set eth0 up")
        return host

    def stop(self):
        for namespaces in (*self.hosts.values(), self.switch):
            namespaces.stop()
        shutil.rmtree(self.directory)


class Host(Namespaces):
    """A virtual host. As in containers, all hosts have the same paths but separate files, which are under `disk`."""

    def __init__(self, virtual_network, name, disk, has_project):
        self.disk, self.home, self.workspace = disk, disk / "home", disk / "workspace"
        for directory in (self.home, self.workspace, disk / "tmp"):
            directory.mkdir(parents=True)
        hidden_paths = [disk.parent, "/dev/shm", *([] if has_project else [ROOT / "vae", ROOT / "sweep"])]
        mounts = [
            f"--bind {disk} {virtual_network.private_directory}",
            f"--bind {virtual_network.directory}/hosts /etc/hosts",
            *(f"-t tmpfs none '{path}'" for path in hidden_paths),
        ]
        super().__init__("; ".join([f"hostname {name}", *(f"mount {arguments}" for arguments in mounts)]))
        self.nsenter_command = [
            "nsenter",
            "-t",
            self.pid,
            "-n",
            "-m",
            "-u",
            "-p",
            f"--wdns={virtual_network.private_directory}/workspace",
        ]
        self.environment = {
            "PATH": f"{Path(sys.executable).parent}:{ROOT / 'docker'}:{os.environ['PATH']}",
            "HOME": f"{virtual_network.private_directory}/home",
            "TMPDIR": f"{virtual_network.private_directory}/tmp",
            "AWS_EC2_METADATA_DISABLED": "true",
        }

    def start_command(self, *command, **environment):
        with (self.disk / "output.log").open("a") as log:
            arguments = [*self.nsenter_command, *_to_arguments(command)]
            return subprocess.Popen(
                arguments, env=self.environment | environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )

    def run_command(self, *command, exit_code=0, **environment):
        arguments = [*self.nsenter_command, *_to_arguments(command)]
        result = subprocess.run(
            arguments, env=self.environment | environment, capture_output=True, text=True, timeout=600
        )
        assert exit_code in (None, result.returncode), result.stdout + result.stderr
        return result

    def stop_service(self):
        """Send SIGTERM to the service and wait for it, like `docker stop`."""
        psutil.Process(self.service_process.pid).children()[0].terminate()
        self.service_process.wait(timeout=60)

    def wait_until_command_succeeds(self, *command):
        try:
            wait_until(lambda: self.run_command(*command, exit_code=None).returncode == 0, timeout_seconds=90)
        except AssertionError:
            raise AssertionError((self.disk / "output.log").read_text()) from None

    def get_status(self, name):
        result = self.run_command("python", "-m", "sweep.status", name, "--json", exit_code=None)
        return json.loads(result.stdout) if result.returncode == 0 else {"trials": []}
