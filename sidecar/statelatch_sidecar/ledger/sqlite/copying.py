"""Copying a SQLite ledger, even as it is written. The copy appears whole or not at all."""

import os
import shutil
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

from statelatch_sidecar.ledger.disk import sync
from statelatch_sidecar.ledger.sqlite.reader import FILE_NAME, read_only_uri
from statelatch_sidecar.ledger.sqlite.wiping import WIPE_FLAG
from statelatch_sidecar.ledger.store import StoreError


def copy_ledger(source: Path, target: Path) -> None:
    """Copy a ledger between data folders. It blocks, and raises `StoreError` or `OSError`."""
    target.mkdir(mode=0o700, parents=True, exist_ok=True)
    draft = Path(tempfile.mkdtemp(prefix=".draft-", dir=target))
    try:
        (draft / FILE_NAME).touch(mode=0o600)
        _copy(source / FILE_NAME, draft / FILE_NAME)
        sync(draft / FILE_NAME)
        # Unlike a rename, a link never replaces a ledger that is there.
        os.link(draft / FILE_NAME, target / FILE_NAME)
    except sqlite3.Error as error:
        raise StoreError(f"{source / FILE_NAME}: {error}") from None
    finally:
        shutil.rmtree(draft)
    sync(target)
    sync(target.parent)


def continues(newer: Path, older: Path) -> bool:
    """Whether one folder's ledger has the other's last record, and so all of them. It blocks."""
    last = "SELECT sequence, hash FROM records ORDER BY sequence DESC LIMIT 1"
    same = "SELECT 1 FROM records WHERE sequence = ? AND hash = ?"
    try:
        with _reading(older / FILE_NAME) as old, _reading(newer / FILE_NAME) as new:
            return any(new.execute(same, tip).fetchall() for tip in old.execute(last).fetchall())
    except sqlite3.Error:
        return False


def _reading(path: Path) -> closing[sqlite3.Connection]:
    return closing(sqlite3.connect(read_only_uri(path), uri=True))


def _copy(source: Path, target: Path) -> None:
    with _reading(source) as old, closing(sqlite3.connect(target)) as new:
        if source.with_name(WIPE_FLAG).exists():
            # Pages may still hold fragments of erased rows, so this copies only the rows.
            old.execute("VACUUM INTO ?", [str(target.resolve())])
        else:
            # In one step, which is one read transaction, so a write does not start it again.
            old.backup(new)
        new.execute("PRAGMA journal_mode = DELETE")
        [(found,)] = new.execute("PRAGMA quick_check(1)")
        if found != "ok":
            raise sqlite3.DatabaseError(f"it is damaged: {found}")
