"""Giving a file of format 1 the compressed records and larger pages of format 2.

Repacking only saves room: the file is a valid ledger before it, after it, and wherever a kill stops
it. The page size changes last, so each start takes up the work until it is done.
"""

import logging
import sqlite3
from pathlib import Path

from statelatch_sidecar.ledger.compression import compressed
from statelatch_sidecar.ledger.sqlite.schema import PAGE_BYTES

_RECORDS_A_COMMIT = 5000
_COMPRESS = """UPDATE records
    SET header = compressed(CAST(header AS BLOB)), body = compressed(CAST(body AS BLOB))
    WHERE sequence >= ?1 AND sequence < ?1 + ?2 AND CAST(substr(header, 1, 1) AS TEXT) = '{'"""

_log = logging.getLogger("statelatch")


def repack(writer: sqlite3.Connection, path: Path) -> None:
    """Repack the file if it needs that. It blocks, and may leave the journal in rollback mode."""
    if writer.execute("PRAGMA page_size").fetchall() == [(PAGE_BYTES,)]:
        return
    _log.info("compressing the records in %s, which is done once", path)
    try:
        _compress(writer)
        _enlarge_pages(writer, path.parent)
    except sqlite3.OperationalError as error:
        # The disk lacks room for a second copy, or another program has the file open.
        writer.rollback()
        _log.warning("%s stays larger than it need be until the next start: %s", path, error)


def _compress(writer: sqlite3.Connection) -> None:
    writer.create_function("compressed", 1, compressed)
    [(last,)] = writer.execute("SELECT coalesce(max(sequence), 0) FROM records").fetchall()
    for first in range(1, last + 1, _RECORDS_A_COMMIT):
        writer.execute(_COMPRESS, (first, _RECORDS_A_COMMIT))
        writer.commit()


def _enlarge_pages(writer: sqlite3.Connection, folder: Path) -> None:
    """Rewrite the file with larger pages, which SQLite does only without a write-ahead log."""
    writer.executescript(f"PRAGMA journal_mode = DELETE; PRAGMA page_size = {PAGE_BYTES}")
    # VACUUM makes a whole copy, for which the system's temporary folder may be too small.
    quoted = str(folder).replace("'", "''")
    writer.execute(f"PRAGMA temp_store_directory = '{quoted}'")
    try:
        writer.execute("VACUUM")
    finally:
        writer.execute("PRAGMA temp_store_directory = ''")
