"""A job and its suite's folder, packed to be sent to other machines."""

import io
import os
import zipfile
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path

from roadtest.core.errors import InputError
from roadtest.runner.agent_files import project_files
from roadtest.runner.jobs import Job

MAX_BYTES = 256 << 20


@dataclass(frozen=True, slots=True)
class JobBundle:
    key: str
    job: Job
    files: bytes = field(repr=False)
    external_world: bool
    """The world lies outside the workers, so their supervisor must load it to clean up after one that dies."""
    roadtest_version: str


def pack(job: Job, external_world: bool, store_file: Path | None) -> JobBundle:
    """Packs the suite's folder without hidden files, such as `.env`, and without the store.

    Merely opening and closing the store's files would release this process's SQLite locks, and lose later writes.
    """
    store_files = {Path(f"{store_file}{suffix}") for suffix in ("", "-wal", "-shm")}
    files = [file for file in project_files(job.folder) if file.resolve() not in store_files]
    if (size := sum(file.stat().st_size for file in files)) > MAX_BYTES:
        largest = max(files, key=lambda file: file.stat().st_size)
        raise InputError(
            f"{job.folder} holds {size >> 20} MB, and at most {MAX_BYTES >> 20} MB go to a cluster; "
            f"the largest file is {largest}"
        )
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED, compresslevel=1, strict_timestamps=False) as archive:
        for file in files:
            archive.write(file, file.relative_to(job.folder))
    return JobBundle(os.urandom(8).hex(), job, packed.getvalue(), external_world, version("roadtest"))


def unpack(bundle: JobBundle, folder: Path) -> None:
    with zipfile.ZipFile(io.BytesIO(bundle.files)) as archive:
        for member in archive.infolist():
            Path(archive.extract(member, folder)).chmod(member.external_attr >> 16 & 0o777 | 0o600)
