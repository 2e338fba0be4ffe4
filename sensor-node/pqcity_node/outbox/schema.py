"""The outbox's tables, as one migration for each format.

Released migrations never change. From format 4 on, a migration only adds; `probation.py` says why.
"""

MIGRATIONS = [
    """
    CREATE TABLE batch (
        sequence INTEGER PRIMARY KEY AUTOINCREMENT,
        state INTEGER NOT NULL,
        source TEXT NOT NULL,
        epoch INTEGER NOT NULL,
        seed BLOB NOT NULL,
        captured REAL NOT NULL,
        readings INTEGER NOT NULL,
        size INTEGER NOT NULL,
        id BLOB,  -- while it waits for a checkpoint
        records BLOB NOT NULL  -- MessagePack in zstd, with a checksum
    );
    CREATE INDEX batch_by_state ON batch (state, sequence, readings, size);
    CREATE TABLE source (
        id INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE, cursor BLOB, error TEXT
    );
    CREATE TABLE seen (
        source INTEGER, key BLOB, digest BLOB NOT NULL, time REAL, PRIMARY KEY (source, key)
    ) WITHOUT ROWID;
    CREATE TABLE note (name TEXT PRIMARY KEY, value) WITHOUT ROWID;
    """,
    """
    -- What the source's rows in `seen` take on disk.
    ALTER TABLE source ADD COLUMN key_bytes INTEGER NOT NULL DEFAULT 0;
    -- Numbers the captures of all sources, so that no clock is needed to tell an idle one.
    ALTER TABLE source ADD COLUMN last_capture INTEGER NOT NULL DEFAULT 0;
    UPDATE source SET key_bytes = (
        SELECT total(length(key) + 40) FROM seen WHERE seen.source = source.id
    );
    -- Receipted batches that no checkpoint covers yet, which were batches in state 3. From here on,
    -- `batch.id` holds the list of a chained checkpoint's members.
    CREATE TABLE unproved (sequence INTEGER PRIMARY KEY, id BLOB NOT NULL);
    INSERT INTO unproved SELECT sequence, id FROM batch WHERE state = 3 AND id IS NOT NULL;
    UPDATE batch SET state = 4, id = NULL WHERE state = 3;
    """,
    """
    -- Readings that wait for the node's clock. The notes `undated` and `undated_bytes` count them.
    CREATE TABLE undated (
        id INTEGER PRIMARY KEY,
        source TEXT NOT NULL,
        series TEXT NOT NULL,
        body BLOB NOT NULL,
        boot_id TEXT NOT NULL,
        uptime REAL,
        clock REAL NOT NULL,
        processing BLOB  -- its source's `Processing`, as JSON
    );
    -- Each source's series, by a hash of the name.
    CREATE TABLE series (
        source INTEGER,
        hash INTEGER,
        day INTEGER NOT NULL,  -- the last that gave a reading
        unit TEXT,  -- the first that came with a value
        PRIMARY KEY (source, hash)
    ) WITHOUT ROWID;
    ALTER TABLE source ADD COLUMN series_count INTEGER NOT NULL DEFAULT 0;
    -- The last days on which a series was past the cap, and on which a reading was a number.
    ALTER TABLE source ADD COLUMN refused_day INTEGER;
    ALTER TABLE source ADD COLUMN number_day INTEGER;
    -- Format 2 kept no note of the ids that devices gave.
    ALTER TABLE source ADD COLUMN is_upgraded INTEGER NOT NULL DEFAULT 0;
    UPDATE source SET is_upgraded = 1;
    -- Series that have a window, a counter or a position.
    CREATE TABLE processed (
        id INTEGER PRIMARY KEY,
        source TEXT NOT NULL,
        series TEXT NOT NULL,
        info BLOB NOT NULL,
        forgotten_from REAL,  -- the starts of the first and last windows that are not kept
        forgotten_to REAL,
        UNIQUE (source, series)
    );
    CREATE TABLE window (
        id INTEGER PRIMARY KEY,
        series INTEGER NOT NULL,
        since REAL NOT NULL,
        until REAL NOT NULL,
        part TEXT NOT NULL,  -- sets it apart from a forgotten window of the same interval
        outputs BLOB,
        due REAL,  -- NULL once it is sent
        count INTEGER NOT NULL DEFAULT 0,  -- as sent
        UNIQUE (series, since, until)
    );
    CREATE INDEX unsent_window ON window (series, since) WHERE due IS NOT NULL;
    CREATE TABLE sample (
        series INTEGER NOT NULL,
        window INTEGER NOT NULL,
        key TEXT,
        time REAL NOT NULL,
        value REAL NOT NULL,
        is_doubtful INTEGER NOT NULL,
        longitude REAL,
        latitude REAL
    );
    CREATE INDEX sample_by_window ON sample (window);
    CREATE UNIQUE INDEX sample_by_key ON sample (series, key) WHERE key IS NOT NULL;
    CREATE TABLE total (
        id INTEGER PRIMARY KEY,
        series INTEGER NOT NULL,
        key TEXT NOT NULL,
        time REAL NOT NULL,
        body BLOB NOT NULL,
        counted_from REAL,
        UNIQUE (series, key)
    );
    CREATE INDEX total_by_time ON total (series, time);
    """,
]
