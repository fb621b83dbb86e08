"""Write the fixtures of the present format: `python -m tests.ledger.formats.make`.

Run it once for each format. A released format's fixtures never change.
"""

import asyncio
import re
import sqlite3
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from statelatch_sidecar.ledger.sqlite.schema import STEPS
from tests.runtime.retention.calls import begin, close, dump, erase, firm, pay, round_after
from tests.server.calls import propose, report
from tests.support import postgres
from tests.support.sidecars import served


def fixture_path(version, store):
    return Path(__file__).with_name(f"{version}.{store}.sql")


async def write(data, store_url):
    """It leaves a grant, a review and a hold open, and 60 of the tenant's budget used."""
    async with served(firm(), data, store_url=store_url, instance="one") as sidecar:
        for name in ("expired", "granted"):
            await begin(sidecar, name, name)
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
    paths = [fixture_path(len(STEPS), store) for store in ("sqlite", "postgres")]
    if any(path.exists() for path in paths):
        sys.exit(f"format {len(STEPS)} has fixtures; if it is not released, delete them first")
    with tempfile.TemporaryDirectory() as folder, postgres.running() as server:
        data, url = Path(folder, "data"), server.new_database()
        asyncio.run(write(data, ""))
        asyncio.run(write(Path(folder, "fleet"), url))
        for path, text in zip(paths, (sqlite_text(data), postgres_text(url)), strict=True):
            path.write_text(text, encoding="utf-8")


if __name__ == "__main__":
    main()
