"""The files: the truth for images, and the home of results. Every name is a hash or a number.

routed/KEY/     images sent for analysis        arrivals/KEY    touched by each routed image
priors/KEY/     images the node asked for       expected/HASH/  the requests for one series
results/KEY/    one folder a report revision    history/KEY     an exam's lungs, kept for comparison
views/KEY.*     decoded, for the reading page   set-aside/      torn files, and copies that a correction replaced

The times of images and arrivals are set from `clock`.
"""

import hashlib
import os
import secrets
import shutil
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from storage import clock
from storage.deflation import deflated

Area = Literal["routed", "priors"]
_ABANDONED_SECONDS = 600
_HEADERS = "headers"


def digest(*parts: str | bytes) -> str:
    return hashlib.sha256(b"\0".join(p if isinstance(p, bytes) else p.encode() for p in parts)).hexdigest()[:24]


def study_key(study_uid: str, patient: bytes) -> str:
    """One study under two patients has two keys, so their images never mix."""
    return f"{digest(study_uid)}-{digest(study_uid, patient)[:12]}"


def instance_of(path: Path) -> str:
    """The digest of an image's SOP Instance UID."""
    return path.name.partition(".")[0]


def signature(paths: Iterable[Path]) -> str:
    return digest(*(path.name for path in paths))


def stored_at(path: Path) -> float:
    return path.stat().st_mtime


def latest_first(paths: Iterable[Path]) -> list[Path]:
    return sorted(paths, key=stored_at, reverse=True)


def stamp(file: Path | int) -> None:
    os.utime(file, (clock.now(),) * 2)


@dataclass(frozen=True)
class Listing:
    at: float
    folder_stamp: float
    signature: str
    last_image_at: float
    versions: list[list[Path]]  # each instance's files, the latest last
    images: list[Path]  # the latest version of each, the latest first


class Spool:
    def __init__(self, root: Path) -> None:
        self.root = root
        root.mkdir(0o700, parents=True, exist_ok=True)
        for name in ("routed", "priors", "arrivals", "expected", "history", "results", "set-aside", "views"):
            (root / name).mkdir(0o700, exist_ok=True)
        self.views = root / "views"

    def free_bytes(self) -> int:
        return shutil.disk_usage(self.root).free

    def store(self, area: Area, key: str, instance_uid: str, parts: Sequence[bytes | memoryview], *, ct: bool) -> None:
        """Returns once the image is on disk. Its name carries its checksum, so a torn file can be told later."""
        checksum = 0
        for part in parts:
            checksum = zlib.crc32(part, checksum)
        path = self.root / area / key / f"{digest(instance_uid)}.{checksum:08x}.{'ct' if ct else 'other'}"
        try:
            _store_image(path, parts)
        except FileNotFoundError:  # retention has just taken the empty folder, or the earlier copy
            _store_image(path, parts)

    def versions(self, area: Area, key: str, pattern: str = "*.ct") -> list[list[Path]]:
        """Each instance's files, the latest last."""
        found: dict[str, list[Path]] = defaultdict(list)
        for path in (self.root / area / key).glob(pattern):
            found[instance_of(path)].append(path)
        return [sorted(paths, key=stored_at) if len(paths) > 1 else paths for paths in found.values()]

    def images(self, area: Area, key: str, *, only_ct: bool = False) -> list[Path]:
        """The latest version of each instance."""
        return sorted(paths[-1] for paths in self.versions(area, key, "*.ct" if only_ct else "*.*.*"))

    def listing(self, key: str) -> Listing:
        """Of the CT images only, so the node's own results coming back change nothing."""
        at, changed_at, versions = clock.now(), self.changed_at("routed", key), self.versions("routed", key)
        images = latest_first(paths[-1] for paths in versions)
        return Listing(
            at, changed_at, signature(sorted(images)), stored_at(images[0]) if images else 0.0, versions, images
        )

    def keys(self, area: Area, study_uid: str | None = None) -> list[str]:
        return sorted(path.name for path in (self.root / area).glob(f"{digest(study_uid)}-*" if study_uid else "*"))

    def changed_at(self, area: Area, key: str) -> float:
        try:
            return (self.root / area / key).stat().st_mtime
        except FileNotFoundError:
            return 0.0

    def delete_images(self, area: Area, key: str, stored_before: float) -> None:
        """An image that arrives meanwhile is newer, and stays."""
        folder = self.root / area / key
        for path in folder.glob("*"):
            with suppress(FileNotFoundError):
                if path.stat().st_mtime <= stored_before:
                    path.unlink()
        with suppress(OSError):
            folder.rmdir()
        self.forget_views(key)

    def adopt(self, key: str) -> bool:
        """Make retrieved images count as routed ones too. False if there are none."""
        if retrieved := self.images("priors", key):
            routed = set(map(instance_of, self.images("routed", key)))
            self._link([path for path in retrieved if instance_of(path) not in routed], key)
        return bool(retrieved)

    def absorb(self, key: str, other: str) -> None:
        """Move the routed images of `other` to `key`."""
        paths = self.images("routed", other)
        self._link(paths, key)
        self.announce(key)
        for path in paths:
            path.unlink()
        with suppress(OSError):
            (self.root / "routed" / other).rmdir()
        self.forget_views(other)

    def _link(self, paths: Sequence[Path], key: str) -> None:
        folder = self.root / "routed" / key
        for path in paths:
            folder.mkdir(0o700, exist_ok=True)
            with suppress(FileExistsError):
                os.link(path, folder / path.name)
        for level in (folder, folder.parent) if paths else ():
            _sync(level)

    def erase(self, keys: Iterable[str]) -> None:
        for key in keys:
            self.dismiss(key)
            for folder in (self.root / area / key for area in ("routed", "priors", "results")):
                if folder.exists():
                    shutil.rmtree(folder)
            for path in (self.history(key), *(self.root / "set-aside").glob(f"{key}.*")):
                path.unlink(missing_ok=True)
            self.forget_views(key)

    def forget_views(self, key: str) -> None:
        """Call this after deleting what they were made from."""
        for path in self.views.glob(f"{key}.*"):
            path.unlink(missing_ok=True)

    def set_aside(self, path: Path) -> None:
        stamp(path.replace(self.root / "set-aside" / f"{path.parent.name}.{path.name}"))

    def set_torn_aside(self, area: Area, key: str) -> int:
        """A torn file was never acknowledged, since the answer follows the sync."""
        torn = 0
        for path in (self.root / area / key).glob("*"):
            with suppress(FileNotFoundError):
                if path.suffix == ".partial":
                    whole = clock.now() - stored_at(path) < _ABANDONED_SECONDS  # another receiver may be writing
                else:
                    whole = f".{zlib.crc32(path.read_bytes()):08x}." in path.name
                if not whole:
                    self.set_aside(path)
                    torn += 1
        return torn

    def announce(self, key: str, sender: str = "") -> None:
        marker = self.root / "arrivals" / key
        try:
            stamp(marker)
        except FileNotFoundError:
            draft = marker.with_name(secrets.token_hex(8))  # it must never be seen with the wall clock's time
            draft.write_text(sender)
            stamp(draft)
            draft.replace(marker)

    def is_arriving(self, key: str) -> bool:
        return (self.root / "arrivals" / key).exists()

    def arrivals(self) -> Iterator[tuple[str, float, str]]:
        """Each study that is arriving, when its last image came, and from whom."""
        for marker in (self.root / "arrivals").glob("*-*"):
            with suppress(FileNotFoundError):
                yield marker.name, marker.stat().st_mtime, marker.read_text()

    def dismiss(self, key: str) -> None:
        """Call this before listing the study's images: any that the listing misses announces itself anew."""
        (self.root / "arrivals" / key).unlink(missing_ok=True)

    def history(self, key: str) -> Path:
        return self.root / "history" / key

    def store_history(self, key: str, content: bytes) -> None:
        """Synced before it takes the place of an earlier one."""
        draft = self.history(secrets.token_hex(8))
        _write(draft, [content])
        _sync(draft.replace(self.history(key)).parent)

    def store_results(self, key: str, files: Mapping[str, bytes]) -> str:
        """Gives the folder's name, to be committed to the database. DICOM files are deflated."""
        name = f"{key}/{secrets.token_hex(8)}"
        folder = self.results(name)
        folder.mkdir(0o700, parents=True)
        for file, content in files.items():
            _write(folder / file, [deflated(content) if file.endswith(".dcm") else content])
        for level in (folder, folder.parent, folder.parent.parent):
            _sync(level)
        return name

    def results(self, name: str) -> Path:
        return self.root / "results" / name

    def result_headers(self, name: str) -> Path:
        """The folder with the header of every object of a revision, even once the objects are deleted."""
        headers = self.results(name) / _HEADERS
        return headers if headers.is_dir() else headers.parent

    def store_result_headers(self, name: str, files: Iterable[tuple[str, bytes]]) -> None:
        """All of them or none, and only once."""
        folder = self.results(name)
        if (folder / _HEADERS).exists():
            return
        with suppress(FileNotFoundError):  # purged meanwhile
            (draft := folder / secrets.token_hex(8)).mkdir(0o700)
            for file, content in files:
                _write(draft / file, [content])
            _sync(draft)
            _sync(draft.replace(folder / _HEADERS).parent)

    def prune_results(self, name: str) -> None:
        """Leaves the SR and the headers."""
        for path in self.results(name).glob("*"):
            if path.name != _HEADERS and not path.match("sr-*.dcm"):
                (shutil.rmtree if path.is_dir() else os.unlink)(path)


def _store_image(path: Path, parts: Sequence[bytes | memoryview]) -> None:
    folder = path.parent
    if not folder.exists():
        folder.mkdir(0o700, exist_ok=True)
        _sync(folder.parent)
    if path.exists():  # sent again: never put unsynced bytes in the place of acknowledged ones
        stamp(path)
        os.utime(folder)
        _sync(path)
    else:
        _write(path, parts)


def _write(path: Path, parts: Sequence[bytes | memoryview]) -> None:
    """One sync, after the rename: a journalling file system then commits the name with the bytes."""
    partial = path.with_name(f"{secrets.token_hex(8)}.partial")
    try:
        with open(partial, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.writelines(parts)
            file.flush()
            stamp(file.fileno())
            partial = partial.replace(path)
            os.fsync(file.fileno())
    except OSError:
        partial.unlink(missing_ok=True)
        raise


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
