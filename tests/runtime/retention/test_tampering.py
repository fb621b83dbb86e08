"""What retention and erasure leave is as closely checked as what they took."""

from tests.runtime.retention.calls import begin, erase, pay, problems, round_after, sql
from tests.server.calls import note, propose

_BASE = "owner LIKE 'base %' AND part LIKE '%used%'"
_RESIDUE = "salt IS NULL AND body IS NOT NULL"
_REVIEW = "sequence = 6"
_GONE = "UPDATE {}records SET salt = NULL, body = NULL WHERE"
_WRONG_BASE = "the base is not what"
_UNEXPLAINED = "no erasure accounts"
CHANGES = {
    f"DELETE FROM {{}}state WHERE {_BASE}": _WRONG_BASE,
    f"UPDATE {{}}state SET sequence = 1 WHERE {_BASE}": _WRONG_BASE,
    f"UPDATE {{}}state SET value = (SELECT value FROM {{}}state WHERE {_BASE} LIMIT 1)"
    " WHERE owner LIKE 'base %' AND part LIKE '%texts%'": _WRONG_BASE,
    f"UPDATE {{}}state SET value = 'x' WHERE {_BASE}": "base is damaged",
    "DELETE FROM {}state WHERE owner LIKE 'base %'": _WRONG_BASE,
    "DELETE FROM {}state WHERE part = 'retention'": _WRONG_BASE,
    "UPDATE {}state SET value = 'x' WHERE part = 'retention'": _WRONG_BASE,
    "UPDATE {}state SET value = '1' WHERE owner LIKE '[%' AND part LIKE '%texts%'": "is not as",
    f"UPDATE {{}}records SET body = NULL WHERE {_RESIDUE}": _UNEXPLAINED,
    f"UPDATE {{}}records SET body = '{{ }}' WHERE {_RESIDUE}": _UNEXPLAINED,
    "UPDATE {}records SET body = '{ }' WHERE sequence = 2": "has no salt",
    f"{_GONE} session_id = 'recent'": _UNEXPLAINED,
    f"{_GONE} kind = 'policy'": "kept for good",
    f"{_GONE} kind = 'retention'": _UNEXPLAINED,
    f"{_GONE} {_REVIEW}": "is not over",
    f"UPDATE {{}}records SET body = '{{ }}' WHERE {_REVIEW}": "does not have the digest",
}


async def test_each_change_is_found(unchecked, store_url):
    sidecar = unchecked
    await pay(sidecar, 10)
    await sidecar.agent.SendEvent(note("a", "text"))
    await propose(sidecar, "ask")
    await round_after(sidecar, 31)
    for name in ("erased", "recent"):
        await begin(sidecar, name, name)
        await pay(sidecar, 10, name)
    await erase(sidecar, "erased")

    for table in ("state", "records"):
        sql(sidecar, store_url, f"CREATE TABLE {{}}saved_{table} AS SELECT * FROM {{}}{table}")
    for change, expected in CHANGES.items():
        assert await problems(sidecar) == []
        sql(sidecar, store_url, change)
        assert expected in "\n".join(await problems(sidecar)), change
        for table in ("state", "records"):
            sql(sidecar, store_url, f"DELETE FROM {{}}{table}")
            sql(sidecar, store_url, f"INSERT INTO {{}}{table} SELECT * FROM {{}}saved_{table}")
