"""The gallery's SQLite file: private to its owner, whole after any crash, and empty of what was removed."""

from __future__ import annotations

import os
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ..errors import Error

FORMAT_VERSION = 1
_APPLICATION_ID = int.from_bytes(b"edgG", "big")
_SCHEMA = (
    "CREATE TABLE embedder (identity TEXT NOT NULL, name TEXT NOT NULL)",
    # `person` is the name without case; `embedding` is a unit vector of little-endian float32.
    "CREATE TABLE faces (person TEXT NOT NULL, name TEXT NOT NULL, embedding BLOB NOT NULL)",
    "CREATE INDEX faces_by_person ON faces (person)",
    f"PRAGMA application_id = {_APPLICATION_ID}",
    f"PRAGMA user_version = {FORMAT_VERSION}",
)


class GalleryFile:
    """One connection, which any thread may use. It follows the path if another file takes its place."""

    def __init__(self, path: str | os.PathLike[str], create: bool) -> None:
        self.path = Path(path).absolute()
        self._create = create
        self._lock = threading.RLock()
        self._connection: sqlite3.Connection | None = None
        self._inode: tuple[int, int] | None = None
        self._generation = 0
        self._closed = False

    @contextmanager
    def reading(self) -> Iterator[sqlite3.Connection]:
        with self._lock:
            if self._closed:
                raise Error(f"the gallery {self.path} is closed")
            try:
                yield self._connected()
            except FileNotFoundError:
                remedy = "make its folder first" if self._create else "`edgert faces enroll` makes one"
                raise Error(f"there is no gallery at {self.path}; {remedy}") from None
            except OSError as error:
                raise Error(f"cannot open the gallery {self.path}: {error.strerror}") from None
            except sqlite3.OperationalError as error:
                raise Error(
                    f"cannot use the gallery {self.path}: {error}; it needs free space, and only its owner may open it"
                ) from None
            except sqlite3.DatabaseError as error:
                raise Error(f"{self.path} is no gallery, or is damaged: {error}; enrol into a new file") from None

    @contextmanager
    def writing(self) -> Iterator[sqlite3.Connection]:
        """One transaction."""
        with self.reading() as connection, connection:
            connection.execute("BEGIN IMMEDIATE")
            self._generation += 1
            yield connection

    def version(self) -> tuple[int, int]:
        """A value that changes whenever any process changes the gallery."""
        with self.reading() as connection:
            return self._generation, connection.execute("PRAGMA data_version").fetchone()[0]

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._disconnect()

    def _disconnect(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = None

    def _connected(self) -> sqlite3.Connection:
        try:
            status = self.path.stat()
        except FileNotFoundError:
            if not self._create:
                raise
            self.path.touch(0o600)  # SQLite gives its journal the same mode
            status = self.path.stat()
        if self._connection is None or self._inode != (status.st_dev, status.st_ino):
            self._disconnect()
            connection = sqlite3.connect(self.path, timeout=30, isolation_level=None, check_same_thread=False)
            try:
                self._prepare(connection)
            except BaseException:
                connection.close()
                raise
            self._connection, self._inode = connection, (status.st_dev, status.st_ino)
            self._generation += 1
        return self._connection

    def _prepare(self, connection: sqlite3.Connection) -> None:
        def value(query: str) -> int:
            return connection.execute(query).fetchone()[0]

        # The default rollback journal is kept: a write-ahead log would hold removed faces until its next checkpoint.
        connection.execute("PRAGMA secure_delete = ON")
        connection.execute("PRAGMA temp_store = MEMORY")
        if value("PRAGMA page_count") == 0:
            self.path.chmod(0o600)
            with connection:
                connection.execute("BEGIN IMMEDIATE")
                if value("PRAGMA application_id") == 0:  # unless another process came first
                    for statement in _SCHEMA:
                        connection.execute(statement)
        if value("PRAGMA application_id") != _APPLICATION_ID:
            raise Error(f"{self.path} is another program's database; give the gallery a file of its own")
        if value("PRAGMA user_version") > FORMAT_VERSION:
            raise Error(f"the gallery {self.path} was written by a newer edgert; upgrade this one")
