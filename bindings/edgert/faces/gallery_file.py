"""The gallery's SQLite file: private to its owner, whole after any crash, and empty of what was removed."""

import os
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ..errors import Error

FORMAT_VERSION = 2
_APPLICATION_ID = int.from_bytes(b"edgG", "big")
_SCHEMA = (
    "CREATE TABLE embedder (identity TEXT NOT NULL, name TEXT NOT NULL)",
    # `person` is the name without case; `embedding` is a unit vector of little-endian float32.
    # `doubt` is NULL for a face that came without its pixels.
    "CREATE TABLE faces (person TEXT NOT NULL, name TEXT NOT NULL, embedding BLOB NOT NULL, doubt REAL)",
    "CREATE INDEX faces_by_person ON faces (person)",
    f"PRAGMA application_id = {_APPLICATION_ID}",
    f"PRAGMA user_version = {FORMAT_VERSION}",
)


class GalleryFile:
    """One connection, which any thread may use. It follows the path if another file is moved or copied over it."""

    def __init__(self, path: str | os.PathLike[str], create: bool) -> None:
        self.path = Path(path).absolute()
        self._create = create
        self._lock = threading.RLock()
        self._connection: sqlite3.Connection | None = None
        self._stamp: tuple[int, ...] | None = None  # of the file, when it was last opened
        self._blank = True  # until the file has been seen with tables
        self._generation = 0
        self._closed = False

    @contextmanager
    def reading(self) -> Iterator[sqlite3.Connection]:
        with self._guarded():
            yield self._connected(writing=False)

    @contextmanager
    def writing(self) -> Iterator[sqlite3.Connection]:
        """One transaction, which also brings a file of format 1 up to date."""
        with self._guarded(), self._connected(writing=True) as connection:
            connection.execute("BEGIN IMMEDIATE")
            self._generation += 1
            if not has_doubts(connection):
                connection.execute("ALTER TABLE faces ADD COLUMN doubt REAL")
                connection.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
            yield connection

    def version(self, connection: sqlite3.Connection) -> tuple[int, int]:
        """A value that changes whenever any process changes the gallery."""
        return self._generation, _value(connection, "PRAGMA data_version")

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._disconnect()

    def _disconnect(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = None

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        """Holds the lock, and explains failures."""
        with self._lock:
            if self._closed:
                raise Error(f"the gallery {self.path} is closed")
            try:
                yield
            except FileNotFoundError:
                if self._stamp:
                    raise Error(f"the gallery {self.path} was moved or deleted while in use; put it back") from None
                remedy = "make its folder first" if self._create else "`edgert faces enroll` makes one"
                raise Error(f"there is no gallery at {self.path}; {remedy}") from None
            except OSError as error:
                raise Error(f"cannot open the gallery {self.path}: {error.strerror}") from None
            except sqlite3.OperationalError as error:
                raise Error(
                    f"cannot use the gallery {self.path}: {error}; it needs free space, and only its owner may open it"
                ) from None
            except sqlite3.DatabaseError as error:
                raise Error(
                    f"{self.path} is no gallery, or is damaged: {error}; if it is being copied, wait, or else enrol "
                    "into a new file"
                ) from None

    def _connected(self, writing: bool) -> sqlite3.Connection:
        if self._create and self._stamp is None:
            with suppress(FileExistsError):
                self.path.touch(0o600, exist_ok=False)  # SQLite gives its journal the same mode
                writing = True
        # SQLite notices only changes that it made itself: a copy keeps the inode, and may have the same change count.
        status = self.path.stat()
        stamp = (status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        if self._connection is None or stamp != self._stamp or (writing and self._blank):
            self._disconnect()
            self._connection, self._stamp = self._opened(writing), stamp
            self._generation += 1
        return self._connection

    def _opened(self, writing: bool) -> sqlite3.Connection:
        connection = _connect(f"{self.path.as_uri()}?mode=rw")
        try:
            with connection:
                connection.execute("BEGIN")  # keeps writers out while the two sizes are compared
                expected = _value(connection, "PRAGMA page_count") * _value(connection, "PRAGMA page_size")
                size = self.path.stat().st_size
            if size < expected or (not expected and (size or not self._blank)):
                raise sqlite3.DatabaseError("it is cut short")
            if not expected and writing:
                self.path.chmod(0o600)
                _create_tables(connection)
            elif not expected:  # an empty file is an empty gallery, or the start of a copy, which a write would spoil
                connection.close()
                connection = _connect(":memory:")
                _create_tables(connection)
            if _value(connection, "PRAGMA application_id") != _APPLICATION_ID:
                raise Error(f"{self.path} is another program's database; give the gallery a file of its own")
            if _value(connection, "PRAGMA user_version") > FORMAT_VERSION:
                raise Error(f"the gallery {self.path} was written by a newer edgert; upgrade this one")
        except BaseException:
            connection.close()
            raise
        self._blank = not expected and not writing
        return connection


def has_doubts(connection: sqlite3.Connection) -> bool:
    return _value(connection, "PRAGMA user_version") > 1


def _connect(uri: str) -> sqlite3.Connection:
    connection = sqlite3.connect(uri, uri=True, timeout=30, isolation_level=None, check_same_thread=False)
    # The default rollback journal is kept: a write-ahead log would hold removed faces until its next checkpoint.
    connection.execute("PRAGMA secure_delete = ON")
    connection.execute("PRAGMA temp_store = MEMORY")
    return connection


def _create_tables(connection: sqlite3.Connection) -> None:
    with connection:
        connection.execute("BEGIN IMMEDIATE")
        if _value(connection, "PRAGMA application_id") == 0:  # unless another process came first
            for statement in _SCHEMA:
                connection.execute(statement)


def _value(connection: sqlite3.Connection, query: str) -> int:
    return connection.execute(query).fetchone()[0]
