"""The catalog's tables."""

MIGRATIONS = (
    """
    CREATE TABLE segments (
        sequence INTEGER PRIMARY KEY,
        run_id TEXT NOT NULL,
        name TEXT NOT NULL UNIQUE,
        sha256 TEXT NOT NULL,
        size_bytes INTEGER NOT NULL,
        start_ns INTEGER NOT NULL,
        end_ns INTEGER NOT NULL,
        body TEXT NOT NULL,
        signature TEXT NOT NULL,
        expiry_signature TEXT,
        reported INTEGER NOT NULL DEFAULT 0
    );
    CREATE INDEX kept_segments ON segments (run_id) WHERE expiry_signature IS NULL;
    CREATE INDEX unreported_segments ON segments (sequence) WHERE NOT reported;
    CREATE TABLE pins (sha256 TEXT NOT NULL, reason TEXT NOT NULL, PRIMARY KEY (sha256, reason));
    CREATE TABLE quarantines (
        name TEXT PRIMARY KEY,
        reason TEXT NOT NULL,
        salvaged INTEGER NOT NULL DEFAULT 0,
        reported INTEGER NOT NULL DEFAULT 0
    );
    CREATE TABLE incidents (
        run_id TEXT NOT NULL, from_ns INTEGER NOT NULL, to_ns INTEGER NOT NULL, reason TEXT NOT NULL
    );
    CREATE TRIGGER pin_on_seal AFTER INSERT ON segments BEGIN
        INSERT OR IGNORE INTO pins SELECT new.sha256, reason FROM incidents
        WHERE run_id = new.run_id AND from_ns <= new.end_ns AND to_ns >= new.start_ns;
    END;
    CREATE TRIGGER pin_on_incident AFTER INSERT ON incidents BEGIN
        INSERT OR IGNORE INTO pins SELECT sha256, new.reason FROM segments
        WHERE run_id = new.run_id AND expiry_signature IS NULL
            AND new.from_ns <= end_ns AND new.to_ns >= start_ns;
    END
    """,
    """
    ALTER TABLE segments ADD COLUMN thinned INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE segments ADD COLUMN settled INTEGER NOT NULL DEFAULT 0;
    CREATE INDEX kept_in_order ON segments
        (sequence, size_bytes, sha256, run_id, name, start_ns, end_ns, thinned, expiry_signature)
        WHERE expiry_signature IS NULL;
    CREATE INDEX expired_segments ON segments (sequence) WHERE expiry_signature IS NOT NULL;
    CREATE INDEX unsettled_segments ON segments (sequence)
        WHERE expiry_signature IS NOT NULL AND settled = 0;
    CREATE INDEX segment_hashes ON segments (sha256);

    ALTER TABLE pins ADD COLUMN incident INTEGER NOT NULL DEFAULT 0;
    UPDATE pins SET incident = 1 WHERE EXISTS (
        SELECT 1 FROM segments JOIN incidents USING (run_id)
        WHERE segments.sha256 = pins.sha256 AND incidents.reason = pins.reason
            AND from_ns <= end_ns AND to_ns >= start_ns
    );
    DROP TRIGGER pin_on_seal;
    CREATE TRIGGER pin_on_seal AFTER INSERT ON segments BEGIN
        INSERT OR IGNORE INTO pins SELECT new.sha256, reason, 1 FROM incidents
        WHERE run_id = new.run_id AND from_ns <= new.end_ns AND to_ns >= new.start_ns;
    END;
    DROP TRIGGER pin_on_incident;
    CREATE TRIGGER pin_on_incident AFTER INSERT ON incidents BEGIN
        INSERT OR IGNORE INTO pins SELECT sha256, new.reason, 1
        FROM segments INDEXED BY kept_in_order
        WHERE run_id = new.run_id AND expiry_signature IS NULL
            AND new.from_ns <= end_ns AND new.to_ns >= start_ns;
    END;

    CREATE TABLE unsaved_pins (sha256 TEXT PRIMARY KEY) WITHOUT ROWID;
    INSERT INTO unsaved_pins SELECT DISTINCT sha256 FROM pins;
    CREATE TRIGGER save_on_pin AFTER INSERT ON pins BEGIN
        INSERT OR IGNORE INTO unsaved_pins VALUES (new.sha256);
    END;
    CREATE TRIGGER save_on_unpin AFTER DELETE ON pins BEGIN
        INSERT OR IGNORE INTO unsaved_pins VALUES (old.sha256);
    END;

    CREATE TABLE pictures (
        name TEXT NOT NULL,
        sha256 TEXT NOT NULL,
        run_id TEXT NOT NULL,
        offset INTEGER NOT NULL,
        PRIMARY KEY (name, sha256)
    ) WITHOUT ROWID;
    CREATE INDEX picture_hashes ON pictures (sha256)
    """,
)
