"""An object store in a local folder.

An object is written under a temporary name, synced, and then linked or renamed into place, so a
crash never leaves part of one under its key.
"""

import heapq
import os
import shutil
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, BinaryIO

from keyaki.core.errors import KeyakiError, NotFound, Unavailable
from keyaki.core.store import TEMPORARY, ObjectStore, StoredObject

_PAGE_KEYS = 200_000  # Held at once by a listing. A streamed table's folder may have millions.


class FolderStore(ObjectStore):
    def __init__(self, folder: Path) -> None:
        self.location = str(folder.expanduser().resolve())

    def local_path(self, key: str) -> Path:
        return Path(self._path(key))

    def get(self, key: str) -> bytes:
        with _reading(key), open(self._path(key), "rb") as file:
            return file.read()

    def read(self, key: str, start: int, length: int) -> bytes:
        with _reading(key), open(self._path(key), "rb") as file:
            file.seek(start)
            return file.read(length)

    def size(self, key: str) -> int:
        with _reading(key):
            return os.stat(self._path(key)).st_size

    def put(self, key: str, data: bytes | memoryview) -> None:
        with self._staged(lambda file: file.write(data)) as staged:
            self._publish(os.replace, staged, key)

    def create(self, key: str, data: bytes) -> bool:
        with self._staged(lambda file: file.write(data)) as staged:
            try:
                self._publish(os.link, staged, key)
            except FileExistsError:
                return False
        return True

    def upload(self, key: str, file: IO[bytes]) -> None:
        file.seek(0)
        with self._staged(lambda copy: shutil.copyfileobj(file, copy)) as staged:
            self._publish(os.replace, staged, key)

    def copy(self, source: str, key: str) -> None:
        with _reading(source):
            self._publish(os.link, self.local_path(source), key)

    def list(self, prefix: str, start_after: str = "") -> Iterator[StoredObject]:
        for key in self._in_order(prefix, start_after):
            if key.endswith("/"):
                yield from self.list(key, start_after)
            else:
                with suppress(FileNotFoundError):
                    stat = os.stat(self._path(key))
                    yield StoredObject(key, stat.st_size, stat.st_mtime_ns // 1_000_000)

    def folders(self, prefix: str) -> Iterator[str]:
        return (key for key in self._scan(prefix) if key.endswith("/"))

    def delete(self, keys: Iterable[str]) -> None:
        folders: set[Path] = set()
        for key in keys:
            self.local_path(key).unlink(missing_ok=True)
            folders.update(Path(key).parents[:-2])
        for folder in sorted(folders, reverse=True):
            with suppress(OSError):
                os.rmdir(self._path(str(folder)))

    def _path(self, key: str) -> str:
        if ".." in key.split("/") or "\0" in key:
            raise KeyakiError(f"{key!r} is not a valid object key")
        return f"{self.location}/{key}"

    def _in_order(self, prefix: str, start_after: str) -> Iterator[str]:
        """The objects and folders at the level of `prefix` that a listing must visit."""

        def keys_after(last: str) -> Iterator[str]:
            for key in self._scan(prefix[: prefix.rfind("/") + 1]):
                if key > last and key.startswith(prefix) and (key > start_after or key[-1] == "/"):
                    yield key

        page = heapq.nsmallest(_PAGE_KEYS, keys_after(""))
        yield from page
        while len(page) == _PAGE_KEYS:
            page = heapq.nsmallest(_PAGE_KEYS, keys_after(page[-1]))
            yield from page

    def _scan(self, folder: str) -> Iterator[str]:
        with suppress(NotFound), _reading(folder), os.scandir(self._path(folder)) as scan:
            yield from (folder + entry.name + "/" * entry.is_dir() for entry in scan)

    @contextmanager
    def _staged(self, write: Callable[[BinaryIO], object]) -> Iterator[Path]:
        staged = self.local_path(f"{TEMPORARY}{uuid.uuid4().hex}")
        try:
            _make_folder(staged.parent)
            with staged.open("wb") as file:
                write(file)
                file.flush()
                os.fsync(file.fileno())
            yield staged
        except OSError as error:
            raise Unavailable(f"The data folder cannot be written: {error.strerror}") from error
        finally:
            with suppress(OSError):
                staged.unlink()

    def _publish(self, place: Callable[[Path, Path], None], source: Path, key: str) -> None:
        path = self.local_path(key)
        try:
            place(source, path)
        except FileNotFoundError:
            _make_folder(path.parent)
            place(source, path)
        _sync(path.parent)


@contextmanager
def _reading(key: str) -> Iterator[None]:
    try:
        yield
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
        raise NotFound(f"Not found: Object {key}") from None
    except OSError as error:
        raise Unavailable(f"The data folder failed on {key}: {error.strerror}") from error


def _make_folder(folder: Path) -> None:
    if not folder.is_dir():
        _make_folder(folder.parent)
        folder.mkdir(exist_ok=True)
        _sync(folder.parent)


def _sync(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
