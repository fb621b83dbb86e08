"""The tables of a SQLite ledger. A released step never changes: a new format adds one."""

APPLICATION_ID = int.from_bytes(b"Stlt")
PAGE_BYTES = 16384

STEPS = [
    f"""
    PRAGMA application_id = {APPLICATION_ID};

    CREATE TABLE records (
        sequence INTEGER PRIMARY KEY,
        kind TEXT NOT NULL,
        session_id TEXT,
        decision_id TEXT,
        header BLOB NOT NULL,
        hash BLOB NOT NULL,
        salt BLOB,
        body BLOB
    );
    CREATE INDEX records_by_session ON records (session_id) WHERE session_id IS NOT NULL;
    CREATE INDEX records_by_decision ON records (decision_id) WHERE decision_id IS NOT NULL;
    CREATE INDEX policy_records ON records (kind) WHERE kind = 'policy';

    CREATE TABLE state (
        sequence INTEGER NOT NULL,
        owner TEXT NOT NULL,
        part TEXT NOT NULL,
        value BLOB NOT NULL,
        due_us INTEGER,
        checksum BLOB NOT NULL,
        PRIMARY KEY (owner, part)
    ) WITHOUT ROWID;
    CREATE INDEX state_by_due_time ON state (due_us) WHERE due_us IS NOT NULL;

    -- In the key's order, or the quick_check of SQLite 3.40 takes each row for a damaged one.
    CREATE TABLE shared_writes (
        owner TEXT NOT NULL,
        sequence INTEGER NOT NULL,
        PRIMARY KEY (owner, sequence)
    ) WITHOUT ROWID;
    """,
    # Format 2 also compresses records and has larger pages: see `repacking.py`.
    """
    CREATE TABLE postings (
        term TEXT NOT NULL,
        time_us INTEGER NOT NULL,
        chain INTEGER NOT NULL,
        sequence INTEGER NOT NULL,
        PRIMARY KEY (term, time_us, chain, sequence)
    ) WITHOUT ROWID;
    """,
]
