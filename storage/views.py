"""Decoded volumes for the reading page, in the spool's `views`. It is a cache: bounded, unsynced and never backed up.

A view is named KEY.NAME, where KEY is that of the images, or the kept lungs, that it was made from.
"""

import secrets
from collections.abc import Buffer
from contextlib import suppress
from pathlib import Path

from storage import clock
from storage.errors import NotAllowed
from storage.spool import Spool, stamp

MOST_BYTES = 4 << 30
KEPT = "-kept"  # ends the name of a view of kept lungs
_SHORTEST_STAY_SECONDS = 3600


def voxels(spool: Spool, name: str) -> Path:
    """Counts as a use. Raises FileNotFoundError if the view is gone."""
    stamp(path := spool.views / f"{name}.hu")
    return path


def description(spool: Spool, name: str) -> str | None:
    try:
        return voxels(spool, name).with_suffix(".json").read_text()
    except FileNotFoundError:
        return None


def store(spool: Spool, name: str, content: Buffer, described: str, source: Path, spare_bytes: int) -> None:
    """The least recently used make room. Raises NotAllowed if the disk would be left with under `spare_bytes`."""
    key, size = name.partition(".")[0], memoryview(content).nbytes
    held = _by_use(spool)
    while held and (sum(held.values()) + size > MOST_BYTES or spool.free_bytes() - size < spare_bytes):
        _remove(oldest := next(iter(held)))
        del held[oldest]
    if spool.free_bytes() - size < spare_bytes:
        raise NotAllowed("The node's disk is too full to show the images. Tell your admin.")
    for suffix, part in (("json", described.encode()), ("hu", content)):
        draft = spool.views / f"{key}.{secrets.token_hex(8)}.partial"
        with suppress(FileNotFoundError):  # deleted meanwhile
            draft.touch(0o600)
            draft.write_bytes(part)
            stamp(draft.replace(spool.views / f"{name}.{suffix}"))
    if not source.exists():  # whoever deletes images deletes their views afterwards, so one of the two sees the other
        spool.forget_views(key)


def delete_unused(spool: Spool, before: float) -> None:
    """And those that were made from kept lungs which a rejection note has taken away."""
    before = min(before, clock.now() - _SHORTEST_STAY_SECONDS)
    for path in (*spool.views.glob("*.hu"), *spool.views.glob("*.partial")):
        with suppress(FileNotFoundError):
            is_orphan = path.stem.endswith(KEPT) and not spool.history(path.name.partition(".")[0]).exists()
            if is_orphan or path.stat().st_mtime < before:
                _remove(path)


def _by_use(spool: Spool) -> dict[Path, int]:
    """Their sizes, the least recently used first."""
    found = []
    for path in spool.views.glob("*.hu"):
        with suppress(FileNotFoundError):
            found.append((path.stat(), path))
    return {path: status.st_size for status, path in sorted(found, key=lambda one: one[0].st_mtime)}


def _remove(path: Path) -> None:
    for one in (path, path.with_suffix(".json")):
        one.unlink(missing_ok=True)
