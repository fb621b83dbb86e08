"""`gateway.db`: the requests that ended in a review whose answer the model has not had yet.

Only ids are kept. Given an old request id, the sidecar itself says whether a call is the same one,
so no params are stored here, and losing or changing this file cannot allow anything. A session's id
may contain its subject's name, so it is stored as a digest.
"""

import hashlib
import logging
import sqlite3
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from statelatch_sidecar.domain.errors import StartError
from statelatch_sidecar.gateway.config import state_folder

log = logging.getLogger("statelatch.gateway")

_FILE = "gateway.db"
# A model that never asks again leaves its row behind.
_KEPT_ROWS = 10_000
_PRIVATE = 0o600


class SentRequest(NamedTuple):
    """All that is needed, besides the params, to send a proposal again."""

    request_id: str
    turn_id: str
    # It goes to `Execute`, not to `Propose`.
    execute: bool


class ReviewStore:
    """The open reviews of each session and action. Without a folder they are kept in memory."""

    def __init__(self, folder: Path | None) -> None:
        path = folder / _FILE if folder else None
        try:
            if path:
                _make_private(path)
            self._database = sqlite3.connect(path or ":memory:", isolation_level=None)
            self._database.execute("PRAGMA secure_delete = ON")
            self._database.execute(
                "CREATE TABLE IF NOT EXISTS requests (session_digest, action, request_id, turn_id,"
                " execute, PRIMARY KEY (session_digest, action, request_id))"
            )
            self._migrate()
        except (sqlite3.Error, OSError) as error:
            raise StartError(f"cannot use {path}: {error}") from None

    def close(self) -> None:
        self._database.close()

    def requests(self, session_id: str, action: str) -> list[SentRequest]:
        rows = self._database.execute(
            "SELECT request_id, turn_id, execute FROM requests"
            " WHERE session_digest = ? AND action = ?",
            (_digest(session_id), action),
        )
        return [SentRequest(*row) for row in rows]

    def add(self, session_id: str, action: str, request: SentRequest) -> None:
        added = self._database.execute(
            "INSERT INTO requests VALUES (?, ?, ?, ?, ?)", (_digest(session_id), action, *request)
        )
        self._database.execute(
            "DELETE FROM requests WHERE rowid <= ? - ?", (added.lastrowid, _KEPT_ROWS)
        )

    def remove(self, session_id: str, action: str, request: SentRequest) -> bool:
        """Forget a request. Of several gateways that share the file, only one is told True."""
        removed = self._database.execute(
            "DELETE FROM requests WHERE session_digest = ? AND action = ? AND request_id = ?",
            (_digest(session_id), action, request.request_id),
        )
        return removed.rowcount > 0

    def _migrate(self) -> None:
        """Move the rows of the table `reviews`, which has whole session ids, and wipe it."""
        database = self._database
        if not database.execute("SELECT 1 FROM sqlite_master WHERE name = 'reviews'").fetchall():
            return
        database.create_function("digest", 1, _digest)
        # Free pages still hold deleted rows. They go first, so that a crash cannot leave them.
        database.executescript(
            """
            VACUUM;
            BEGIN IMMEDIATE;
            INSERT OR IGNORE INTO requests
                SELECT digest(session_id), action, request_id, turn_id, execute FROM reviews;
            DROP TABLE reviews;
            COMMIT;
            """
        )


def default_folder(sidecar_address: str) -> Path | None:
    """Create and return the user's own folder for one sidecar's reviews, or None if it cannot be.

    It is not under the working folder, since a host may start the gateway in any.
    """
    try:
        folder = state_folder() / f"gateway-{_digest(sidecar_address).hex()[:16]}"
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        _make_private(folder / _FILE)
    except (OSError, RuntimeError) as error:
        log.warning("open reviews will not outlast a restart (%s); give --data to keep them", error)
        return None
    return folder


def _make_private(path: Path) -> None:
    """Create or tighten the database's files. SQLite gives a new journal the database's mode."""
    # Closing a file that this process has open elsewhere would drop SQLite's locks on it.
    with suppress(FileExistsError):
        path.touch(_PRIVATE, exist_ok=False)
    for suffix in ("", "-journal", "-wal", "-shm"):
        with suppress(FileNotFoundError):
            path.with_name(path.name + suffix).chmod(_PRIVATE)


def _digest(text: str) -> bytes:
    return hashlib.sha256(text.encode()).digest()
