"""A folder in which a sweep leaves each tile as it goes, so that the same call can resume."""

import json
import os
import zipfile
from pathlib import Path
from typing import Self

import filelock
import numpy as np

from jaxtd.runs import encoding
from jaxtd.runs.job import Job
from jaxtd.runs.plan import Plan
from jaxtd.runs.store import Arrays
from jaxtd.text import replacing

MANIFEST, LOCK = "sweep.json", "sweep.lock"
SECONDS = 2.0  # between saves of a tile that is still running
BYTES_PER_SECOND = 5e6  # of saves per worker at the most; larger tiles are saved less often


class Checkpoint:
    """Holds the folder's lock while open. The system frees it if the process is killed."""

    def __init__(
        self,
        folder: str | os.PathLike[str],
        plan: Plan,
        earlier: Arrays | None,
        division: tuple[int, str],
    ) -> None:
        if not isinstance(folder, str | os.PathLike):
            raise TypeError(f"checkpoint must be a folder's name, not {folder!r}.")
        self.folder = Path(folder).expanduser()
        self.division = division
        self._pairs = plan.model.available.size
        self._identity = {
            "sweep": encoding.fingerprint(plan, earlier),
            "versions": encoding.versions(),
        }
        self._lock = filelock.FileLock(self.folder / LOCK, timeout=0)

    def __enter__(self) -> Self:
        if self.folder.exists() and not self.folder.is_dir():
            raise ValueError(f"checkpoint must be a folder, and {self.folder} is a file.")
        self.folder.mkdir(parents=True, exist_ok=True)
        self._adopt()  # before the lock file is made, so that a refused folder is left as it is
        try:
            self._lock.acquire()
        except filelock.Timeout:
            raise ValueError(
                f"The checkpoint folder {self.folder} is in use by another sweep."
            ) from None
        try:
            if not self._adopt():
                with replacing(self.folder / MANIFEST) as draft:
                    draft.write_text(json.dumps(self._identity | {"division": self.division}))
            for draft in self.folder.glob(".*.draft"):
                draft.unlink()
        except BaseException:
            self._lock.release()
            raise
        return self

    def __exit__(self, *error: object) -> None:
        self._lock.release()

    def _adopt(self) -> bool:
        """Take over the tiling of an earlier call, if there was one, and refuse anything else."""
        if not (self.folder / MANIFEST).exists():
            if any(
                x.name != LOCK and not x.name.startswith(f".{MANIFEST}.")
                for x in self.folder.iterdir()
            ):
                raise ValueError(
                    f"{self.folder} holds other files. Give checkpoint= a new or empty folder."
                )
            return False
        try:
            found = json.loads((self.folder / MANIFEST).read_text())
            sweep, versions, (workers, platform) = (
                found["sweep"],
                found["versions"],
                found["division"],
            )
        except (ValueError, KeyError, TypeError):
            raise ValueError(
                f"{self.folder / MANIFEST} is damaged, or not a checkpoint's."
            ) from None
        if versions != self._identity["versions"] or platform != self.division[1]:
            raise ValueError(
                f"{self.folder} was written with {versions} on a {platform}. Resume it with those, "
                "since results differ between versions and devices, or use another folder."
            )
        if sweep != self._identity["sweep"]:
            raise ValueError(
                f"{self.folder} holds a different sweep. Give checkpoint= another folder."
            )
        self.division = workers, platform
        return True

    def seconds(self, job: Job) -> float:
        """How long a tile should run between saves."""
        size = len(job.seeds) * (4 * self._pairs + 2 * job.budget.records) * job.word.itemsize
        return max(SECONDS, size / BYTES_PER_SECOND)

    def _path(self, tile: int) -> Path:
        return self.folder / f"tile-{tile}.npz"

    def save(self, tile: int, piece: Arrays) -> None:
        """Replace a tile's file, whole or not at all."""
        with replacing(self._path(tile)) as draft, draft.open("wb") as file:
            np.savez(file, allow_pickle=False, **piece)

    def load(self, tile: int) -> Arrays | None:
        """A tile's rows. One that fails its checksums, after a power cut say, is learned again."""
        try:
            with self._path(tile).open("rb") as file, np.load(file) as saved:
                return dict(saved)
        except (FileNotFoundError, EOFError, ValueError, zipfile.BadZipFile):
            return None
