"""The requests that ended in a review whose answer the model has not had yet.

Only their ids are kept. Given an old id, the sidecar itself says whether a call is the same one, so
no params are stored here, and losing or changing this file cannot allow anything.
"""

import sqlite3
from pathlib import Path
from typing import NamedTuple

from statelatch_sidecar.domain.errors import StartError

# A model that never asks again leaves its entry behind.
_KEPT = 10_000


class Request(NamedTuple):
    request_id: str
    turn_id: str
    # It goes to `Execute`, not to `Propose`.
    execute: bool


class Reviews:
    def __init__(self, folder: Path | None) -> None:
        """Without a folder, they last as long as the process."""
        path = folder / "gateway.db" if folder else ":memory:"
        try:
            self._database = sqlite3.connect(path, isolation_level=None)
            self._database.execute(
                "CREATE TABLE IF NOT EXISTS reviews (session_id, action, request_id, turn_id,"
                " execute, PRIMARY KEY (session_id, action, request_id))"
            )
        except sqlite3.Error as error:
            raise StartError(f"cannot use {path}: {error}") from None

    def close(self) -> None:
        self._database.close()

    def of(self, session_id: str, action: str) -> list[Request]:
        rows = self._database.execute(
            "SELECT request_id, turn_id, execute FROM reviews WHERE session_id = ? AND action = ?",
            (session_id, action),
        )
        return [Request(*row) for row in rows]

    def add(self, session_id: str, action: str, request: Request) -> None:
        added = self._database.execute(
            "INSERT INTO reviews VALUES (?, ?, ?, ?, ?)", (session_id, action, *request)
        )
        self._database.execute("DELETE FROM reviews WHERE rowid <= ? - ?", (added.lastrowid, _KEPT))

    def remove(self, session_id: str, action: str, request: Request) -> None:
        self._database.execute(
            "DELETE FROM reviews WHERE session_id = ? AND action = ? AND request_id = ?",
            (session_id, action, request.request_id),
        )
