"""A snapshot, on local disk, of the state that a worker has derived from Redis and Kafka.

It makes a restart fast, and backs the large arrays in place of memory. It is never authoritative:
the loader validates it against the servers, and resumes from the positions that it records.
"""

import fcntl
import logging
import math
import os
import sys
import time
from contextlib import suppress
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

from xxhash import xxh3_128

import coclick
import coclick_workers
from coclick.arrays import mapped
from coclick.catalogue.embeddings import Encoder
from coclick.store.replica import CatalogueReplica
from coclick_workers.config.settings import Settings
from coclick_workers.config.tagging import create_video_texts, load_concepts
from coclick_workers.runtime.deployment import Deployment
from coclick_workers.runtime.tuning import release_free_memory

logger = logging.getLogger(__name__)

# Kafka drops a tombstone after a day, so an older snapshot could have missed one.
_MAX_AGE_SECONDS = 12 * 3600
# A change is saved after `_COOLDOWN_SECONDS`; a new model or a doubled catalogue, immediately.
# Saving blocks the worker, so it also waits `_COOLDOWN_FACTOR` times the last save's duration.
_COOLDOWN_SECONDS, _COOLDOWN_FACTOR = 600, 100
_FINGERPRINTED_SETTINGS = "method", "language", "alias", "as_printed", "encoder"


class SnapshotCache:
    """Create it together with the catalogue, because both read the concepts file."""

    def __init__(self, deployment: Deployment, worker: str) -> None:
        self._deployment, self._worker, settings = deployment, worker, deployment.settings
        self._is_enabled = settings.cache != "none"
        # Unlike `Path.expanduser`, this does not raise for a user without a home directory.
        directory = os.path.expanduser(settings.cache)  # noqa: PTH111
        self._path = Path(directory, f"{settings.namespace}.{worker}")
        self._generation: object = None
        self._saved_position: object = None
        self._save_time, self._save_duration = -math.inf, 0.0
        if self._is_enabled:
            texts = create_video_texts(settings)
            self._shared_objects = deployment.store, texts.analyzer, texts.embeddings.encoder
            self._fingerprint = _compute_fingerprint(settings, texts.embeddings.encoder)

    def load(self) -> tuple[CatalogueReplica, Any] | None:
        """Return `(replica, extra_state)`, or None if the snapshot is missing, invalid or stale."""
        if not self._is_enabled:
            return None
        try:
            replica, extra_state = self._read_file()
        except FileNotFoundError, NotADirectoryError:
            return None
        except (OSError, ValueError) as error:
            logger.info("%s: not using %s: %s", self._worker, self._path, error)
            return None
        logger.info("%s: resuming from %s", self._worker, self._path)
        return replica, extra_state

    def _read_file(self) -> tuple[CatalogueReplica, Any]:
        with self._path.open("rb") as file:
            status = os.fstat(file.fileno())
            # Loading a pickle runs code.
            if status.st_uid != os.getuid() or status.st_mode & 0o022:
                raise ValueError("another user could have written it")
            if (age := time.time() - status.st_mtime) > _MAX_AGE_SECONDS:
                raise ValueError(f"it is older than {_MAX_AGE_SECONDS // 3600} hours")
            replica, extra_state, generation = mapped.load(
                file, self._fingerprint, self._shared_objects
            )
        if not replica.can_resume():
            raise ValueError("its change feed position is no longer in Redis")
        self._generation, self._save_time = generation, time.monotonic() - age
        return replica, extra_state

    def save_if_due(
        self,
        replica: CatalogueReplica,
        extra_state: object = None,
        model: object = None,
        extra_position: object = None,
    ) -> None:
        """Save `replica` and `extra_state` if the cooldown has passed.

        `extra_position` must change whenever `extra_state` does. A new `model` shortens the
        cooldown.
        """
        started, position = time.monotonic(), (replica.feed_position, extra_position)
        generation = model, len(replica.catalogue).bit_length()
        cooldown = _COOLDOWN_SECONDS if position != self._saved_position else _MAX_AGE_SECONDS / 2
        cooldown = max(
            cooldown if generation == self._generation else 0,
            _COOLDOWN_FACTOR * self._save_duration,
        )
        if self._is_enabled and replica.is_consistent and started - self._save_time >= cooldown:
            if not self._write_file((replica, extra_state, generation)):
                return
            release_free_memory()
            self._generation, self._saved_position = generation, position
            self._save_time, self._save_duration = started, time.monotonic() - started

    def _write_file(self, contents: object) -> bool:
        """Replace the snapshot. Return False if a replica that shares it is replacing it now."""
        try:
            self._path.parent.mkdir(0o700, parents=True, exist_ok=True)
            with open(f"{self._path}.lock", "wb", opener=_open_private_file) as lock_file:
                fcntl.flock(lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                self._replace_file(contents)
        except BlockingIOError:
            return False
        except OSError as error:
            logger.warning(
                "%s: cannot write %s (%s), so all state stays in memory and restarts will be slow:"
                " give another --cache",
                *(self._worker, self._path, error.strerror),
            )
            # The previous snapshot would retain data that has since been deleted.
            with suppress(OSError):
                self._path.unlink()
        return True

    def _replace_file(self, contents: object) -> None:
        # With a fixed name, crashes leave at most one temporary file. The lock guards it.
        temporary_path = self._path.with_name(f"{self._path.name}.new")
        temporary_path.unlink(missing_ok=True)
        try:
            with open(temporary_path, "xb+", opener=_open_private_file) as file:
                shared, on_progress = self._shared_objects, self._deployment.on_progress
                mapped.save(file, self._fingerprint, contents, shared, on_progress)
            temporary_path.replace(self._path)
        finally:
            temporary_path.unlink(missing_ok=True)


def _open_private_file(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def _compute_fingerprint(settings: Settings, encoder: Encoder) -> str:
    """Hash everything that a snapshot depends on: the code, the libraries and some settings."""
    digest = xxh3_128()
    for package in (coclick, coclick_workers):
        for source in sorted(Path(package.__path__[0]).rglob("*.py")):
            digest.update(source.read_bytes())
    libraries = (
        sys.version,
        sorted(f"{library.name} {library.version}" for library in distributions()),
    )
    values = [getattr(settings, name) for name in _FINGERPRINTED_SETTINGS]
    digest.update(repr((libraries, values, load_concepts(settings), encoder.fingerprint)).encode())
    return digest.hexdigest()
