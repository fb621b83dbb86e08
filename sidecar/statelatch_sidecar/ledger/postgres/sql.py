"""Queries that leave the planner no choice, since its statistics lag behind a growing ledger.

`OFFSET 0` keeps a subquery as it is written: one lookup in an index, and never a join.
"""

from statelatch_sidecar.ledger.store import Selection

_RECORDS = "statelatch.records"
_NEXT = "chain = c AND sequence > after AND sequence <= until"
_FIRST = f"{_NEXT} ORDER BY sequence LIMIT $4"
_OF_DECISION = f"(SELECT * FROM {_RECORDS} WHERE decision_id = decision OFFSET 0) AS r"
_WROTE_SHARED = """EXISTS (SELECT FROM statelatch.shared_writes
    WHERE owner_key = ANY(owners) AND chain = r.chain AND sequence = r.sequence OFFSET 0)"""
_OF_SESSION_OR_OWNERS = f"""(
        (SELECT sequence FROM {_RECORDS} WHERE session_id = session AND {_FIRST})
        UNION SELECT sequence FROM unnest(owners) AS o, LATERAL (
            SELECT sequence FROM statelatch.shared_writes WHERE owner_key = o AND {_FIRST}) AS w
    ) AS wanted (s),
    LATERAL (SELECT * FROM {_RECORDS} WHERE chain = c AND sequence = s OFFSET 0) AS r"""

# Each step seeks the next term, so the cost does not grow with a term's postings.
TERMS = """WITH RECURSIVE found (term) AS (
        (SELECT term FROM statelatch.postings WHERE term > $1 AND term < $2 ORDER BY term LIMIT 1)
        UNION ALL SELECT next.term FROM found, LATERAL (SELECT term FROM statelatch.postings
            WHERE term > found.term AND term < $2 ORDER BY term LIMIT 1) AS next)
    SELECT term FROM found LIMIT $3"""
_NEWEST_FIRST = "ORDER BY time_us DESC, chain DESC, sequence DESC"
_OF_TERM = f"""SELECT time_us, chain, sequence FROM statelatch.postings
    WHERE term = asked AND time_us BETWEEN $2 AND $3
        AND (time_us, chain, sequence) < ($3::bigint, $4::int, $5::bigint) {_NEWEST_FIRST}"""
# Only the terms with the newest first postings can have any of the newest postings.
NEWEST = f"""SELECT found.* FROM (
        SELECT asked FROM unnest($1::text[]) AS asked, LATERAL ({_OF_TERM} LIMIT 1) AS first
        {_NEWEST_FIRST} LIMIT $6) AS chosen,
    LATERAL ({_OF_TERM} LIMIT $6) AS found {_NEWEST_FIRST} LIMIT $6"""
# DISTINCT would read every posting before the limit applied, and a recursive UNION does not.
RECORD_COUNT = """WITH RECURSIVE found AS (
        SELECT posted.* FROM unnest($1::text[]) AS asked, LATERAL (
            SELECT chain, sequence FROM statelatch.postings
            WHERE term = asked AND time_us >= $2 AND time_us < $3 LIMIT $4) AS posted
        UNION SELECT * FROM found WHERE false)
    SELECT count(*) FROM (SELECT FROM found LIMIT $4) AS counted"""
DECISIONS_STARTING = f"""WITH RECURSIVE found (id) AS (
        (SELECT decision_id FROM {_RECORDS} WHERE decision_id >= $1 AND decision_id < $2
            ORDER BY decision_id LIMIT 1)
        UNION ALL SELECT next.decision_id FROM found, LATERAL (SELECT decision_id FROM {_RECORDS}
            WHERE decision_id > id AND decision_id < $2 ORDER BY decision_id LIMIT 1) AS next)
    SELECT chain, sequence FROM (SELECT id FROM found LIMIT $3) AS ids, LATERAL (
        SELECT * FROM (SELECT chain, sequence, number FROM {_RECORDS}
            WHERE decision_id = id OFFSET 0) AS own ORDER BY number LIMIT 1) AS first
    ORDER BY id"""


def each(select: str, **types: str) -> str:
    """Return a query that runs `select` for each key.

    The keys come as one array for each named column.
    """
    arrays = ", ".join(f"${n}::{kind}[]" for n, kind in enumerate(types.values(), 1))
    key, asked = ", ".join(types), ", ".join(f"asked.{name}" for name in types)
    return f"""SELECT found.* FROM unnest({arrays}) AS asked ({key}),
        LATERAL ({select} WHERE ({key}) = ({asked}) OFFSET 0) AS found"""


def sizes_of_next(selection: Selection) -> str:
    """Return a query for the numbers and sizes of the next records of all chains.

    It gives a row of nulls on a standby that is behind. The tips may have come from another server,
    and a reader would then pass over what this one lacks.
    """
    source, wanted = _RECORDS, "session_id = session" if selection.session_id else "true"
    if selection.decision_id:
        source = _OF_DECISION
        wanted = f"session_id = session OR {_WROTE_SHARED}" if selection.owners else wanted
    elif selection.owners:
        source, wanted = _OF_SESSION_OR_OWNERS, "true"
    return f"""WITH
        span (c, after, until) AS (SELECT * FROM unnest($1::int[], $2::bigint[], $3::bigint[]))
        SELECT number, size
        FROM (SELECT $5::text, $6::text, $7::text[]) AS selection (session, decision, owners), span,
            LATERAL (SELECT number, length(header) + coalesce(length(body), 0) AS size
                FROM {source} WHERE ({wanted}) AND {_FIRST}) AS next
        UNION ALL SELECT NULL, NULL FROM span JOIN statelatch.chains ON chain = c
        WHERE sequence < until AND pg_is_in_recovery()
        ORDER BY number NULLS FIRST LIMIT $4"""
