"""Write the fixtures of the present format: `python -m tests.ledger.formats.make`.

Run it when a format is first released. A fixture is what that release wrote, and never changes.
"""

import asyncio
import gzip
import re
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

from statelatch_sidecar.ledger.sqlite.schema import STEPS
from tests.runtime.retention.calls import (
    archives_of,
    begin,
    close,
    dump,
    erase,
    firm,
    pay,
    round_after,
)
from tests.server.calls import event, propose, report
from tests.support import postgres
from tests.support.sidecars import served


def fixture_path(version, store, kind="sql"):
    return Path(__file__).with_name(f"{version}.{store}.{kind}")


async def write(data, store_url):
    """Leave a grant, a review and a hold open, and return the text of the one archive.

    The grant and the hold keep 40 of the tenant's budget reserved, and 60 is used in all.
    """
    async with served(firm(), data, store_url=store_url, instance="one") as sidecar:
        for name in ("expired", "granted"):
            await begin(sidecar, name, name)
            await sidecar.agent.SendEvent(event("user_message", {"text": f"words-of-{name}"}, name))
        await close(sidecar, "expired")
        await propose(sidecar, "pay", {"amount": 10}, "granted", "r1")
        await round_after(sidecar, 31, finished_days=1)
        for name in ("erased", "asked", "held"):
            await begin(sidecar, name, name)
        await pay(sidecar, 20, "erased")
        await erase(sidecar, "erased")
        held = await propose(sidecar, "pay", {"amount": 30}, "held")
        await sidecar.agent.Report(report(held, unknown="timed out"))
        await propose(sidecar, "ask", {}, "asked")
        [archive] = archives_of(sidecar).iterdir()
        return gzip.decompress(archive.read_bytes())


def sqlite_text(data):
    def readable(blob):
        text = bytes.fromhex(blob[1]).decode("latin-1")
        quoted = text.replace("'", "''")
        return f"CAST('{quoted}' AS BLOB)" if text.isascii() and text.isprintable() else blob[0]

    with closing(sqlite3.connect(data / "ledger.db")) as database:
        lines = [
            f"PRAGMA {name} = {database.execute(f'PRAGMA {name}').fetchone()[0]};"
            for name in ("application_id", "user_version")
        ]
        lines += (re.sub("X'([0-9A-F]+)'", readable, line) for line in database.iterdump())
    return "\n".join(lines) + "\n"


def postgres_text(url):
    """Without comments, settings and the commands of psql, which differ between its releases."""
    options = ("--inserts", "--no-owner", "--no-privileges")
    text = dump(url, *options).decode()
    return re.sub(r"(?m)^(--.*|SET .*|SELECT pg_catalog.set_config.*|\\.*|)\n", "", text)


def main():
    with postgres.running() as server:
        for store, url in (("sqlite", ""), ("postgres", server.new_database())):
            with tempfile.TemporaryDirectory() as folder:
                archive = asyncio.run(write(data := Path(folder, "data"), url))
                text = postgres_text(url) if url else sqlite_text(data)
            fixture_path(len(STEPS), store).write_text(text, encoding="utf-8")
            fixture_path(len(STEPS), store, "jsonl").write_bytes(archive)


if __name__ == "__main__":
    main()
