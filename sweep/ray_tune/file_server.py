"""An actor on the driver's node that reads and writes files for workers without access to its file system.

A worker on that node, or with a shared file system, accesses the files directly.
"""

import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, override

import ray
from filelock import FileLock
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from sweep.store.file_stores import FileStore, LocalFileStore, RemoteFileStore
from sweep.worker.job import Job
from vae.data.cache import get_cache_directory
from vae.support.files import atomic_write

_CHUNK_BYTES = 16 << 20


class _FileServerActor:
    def read_chunk(self, path: Path, offset: int, byte_count: int) -> bytes:
        with path.open("rb") as file:
            file.seek(offset)
            return file.read(byte_count)

    def write_file(self, path: Path, content: bytes) -> None:
        with atomic_write(path) as temporary_path:
            temporary_path.write_bytes(content)

    def delete_file(self, path: Path) -> None:
        path.unlink(missing_ok=True)

    def list_files(self, directory: Path) -> list[Path]:
        return [path.relative_to(directory) for path in directory.rglob("*") if path.is_file()]


@dataclass(frozen=True)
class FileServerClient:
    """A picklable handle with which a worker reaches the file server."""

    actor_name: str
    """Also the name of a marker file in the driver's file store. A worker that sees it shares that file system."""
    driver_node_id: str
    sweep_uid: str

    def localize_job(self, job: Job) -> Job:
        """Return `job` with input paths and a file store that are valid on this node."""
        if ray.get_runtime_context().get_node_id() == self.driver_node_id:
            return job
        data_directory = self._fetch_directory(job.inputs.data_directory, "")
        if code_directory := job.inputs.code_directory:
            code_directory = self._fetch_directory(code_directory, self.sweep_uid)
        if extractor_path := job.inputs.feature_extractor_path:
            extractor_path = self._fetch_directory(extractor_path.parent, self.sweep_uid) / extractor_path.name
        inputs = replace(
            job.inputs,
            data_directory=data_directory,
            code_directory=code_directory,
            feature_extractor_path=extractor_path,
        )
        store = job.files.store
        if isinstance(store, LocalFileStore) and not (store.root / self.actor_name).exists():
            store = _DriverDirectoryStore(self, store.root)
        return replace(job, inputs=inputs, files=replace(job.files, store=store))

    def call_actor(self, method_name: str, *arguments: object) -> Any:
        """Call a method of the actor and return its result. Its exceptions are raised without Ray's wrapper."""
        try:
            return ray.get(getattr(ray.get_actor(self.actor_name), method_name).remote(*arguments))
        except ray.exceptions.RayTaskError as error:
            raise error.cause from None

    def download_file(self, remote_path: Path, local_path: Path) -> None:
        """Copy `remote_path` on the driver's node to `local_path`, in chunks."""
        with atomic_write(local_path) as temporary_path, temporary_path.open("wb") as file:
            while file.write(self.call_actor("read_chunk", remote_path, file.tell(), _CHUNK_BYTES)) == _CHUNK_BYTES:
                pass

    def _fetch_directory(self, remote_directory: Path, cache_key_prefix: str) -> Path:
        """Copy an immutable directory to this node's cache, once for all workers and later runs. Return the copy."""
        local_directory = get_cache_directory() / "received" / f"{cache_key_prefix}{remote_directory.name}"
        partial_directory = local_directory.with_name(f".partial-{local_directory.name}")
        with FileLock(local_directory.with_name(f"{local_directory.name}.lock")):
            if not local_directory.exists():
                shutil.rmtree(partial_directory, ignore_errors=True)
                partial_directory.mkdir()
                for relative_path in self.call_actor("list_files", remote_directory):
                    if not relative_path.name.startswith("."):
                        self.download_file(remote_directory / relative_path, partial_directory / relative_path)
                partial_directory.rename(local_directory)
        return local_directory


@contextmanager
def start_file_server(store: FileStore, sweep_uid: str) -> Iterator[FileServerClient]:
    """Run the file server on this node during the block, and yield its client."""
    client = FileServerClient(f".run-{uuid.uuid4().hex}", ray.get_runtime_context().get_node_id(), sweep_uid)
    actor_class = ray.remote(_FileServerActor).options(
        name=client.actor_name,
        num_cpus=0,
        scheduling_strategy=NodeAffinitySchedulingStrategy(client.driver_node_id, soft=False),
        max_concurrency=8,
        max_restarts=-1,
        max_task_retries=-1,
    )
    actor: Any = actor_class.remote()
    try:
        # Writing the marker also verifies that the store is writable.
        with store.open_for_write(client.actor_name) as marker_path, atomic_write(marker_path) as temporary_path:
            temporary_path.touch()
        yield client
    finally:
        ray.kill(actor)
        with suppress(OSError):
            store.delete(client.actor_name)


@dataclass(frozen=True)
class _DriverDirectoryStore(RemoteFileStore):
    """A directory on the driver's node, accessed through the file server."""

    client: FileServerClient
    root: Path

    @override
    def get_location(self, name: str) -> str:
        return str(self.root / name)

    @override
    def list_files(self, directory: str) -> list[str]:
        return [str(path) for path in self.client.call_actor("list_files", self.root / directory)]

    @override
    def download(self, name: str, destination: Path) -> None:
        self.client.download_file(self.root / name, destination)

    @override
    def upload(self, name: str, content: bytes) -> None:
        self.client.call_actor("write_file", self.root / name, content)

    @override
    def delete(self, name: str) -> None:
        self.client.call_actor("delete_file", self.root / name)
