"""A cursor that the fleet keeps in the database, for work that one sidecar at a time should do."""

import secrets

from statelatch_sidecar.ledger.postgres.reader import PostgresReader

HELD_S = 30


class SharedBookmark:
    """A `Bookmark` that one sidecar holds at a time.

    When the holder falls silent another takes over, and may repeat the last piece of work.
    """

    def __init__(self, reader: PostgresReader, name: str) -> None:
        self.name = f"the bookmark `{name}` in statelatch.bookmarks"
        self._reader, self._own = reader, (name, secrets.token_hex(8))

    async def start(self, cursor: str) -> None:
        statement = "INSERT INTO statelatch.bookmarks VALUES ($1, $3, $2, now())"
        await self._reader.fetch(f"{statement} ON CONFLICT DO NOTHING", *self._own, cursor)

    async def take(self) -> str | None:
        found = await self._reader.fetch(
            """UPDATE statelatch.bookmarks
            SET holder = $2, held_until = now() + $3::int * interval '1s'
            WHERE name = $1 AND (holder = $2 OR held_until <= now()) RETURNING cursor""",
            *self._own,
            HELD_S,
        )
        return found[0][0] if found else None

    async def save(self, cursor: str) -> None:
        statement = "UPDATE statelatch.bookmarks SET cursor = $3 WHERE name = $1 AND holder = $2"
        await self._reader.fetch(statement, *self._own, cursor)

    async def release(self) -> None:
        statement = "UPDATE statelatch.bookmarks SET held_until = now() WHERE name = $1"
        await self._reader.fetch(f"{statement} AND holder = $2", *self._own)
