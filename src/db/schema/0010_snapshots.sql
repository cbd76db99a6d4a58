-- Snapshots. A row is made before its object and deleted after it.
CREATE TABLE snapshots (
    snapshot_id TEXT PRIMARY KEY,
    tenant_id TEXT NOT NULL,
    run_id TEXT NOT NULL, -- that it was taken of
    state TEXT NOT NULL, -- writing, stored, hidden (until no run needs it) or deleting
    kept BIGINT NOT NULL, -- taken for the run's `keep`, and gone once the run has no use for it
    name TEXT,
    image TEXT NOT NULL,
    image_digest TEXT NOT NULL,
    limits TEXT NOT NULL, -- a JSON object
    root BIGINT NOT NULL,
    memory BIGINT NOT NULL DEFAULT 0,
    size_bytes BIGINT NOT NULL DEFAULT 0,
    sha256 TEXT,
    block_digests TEXT,
    worker_id TEXT NOT NULL, -- that wrote it
    created_at BIGINT NOT NULL,
    expires_at BIGINT, -- while writing, when the writer counts as dead
    key_sha256 TEXT,
    request_sha256 TEXT
);
CREATE INDEX snapshots_by_tenant ON snapshots (tenant_id, snapshot_id);
CREATE INDEX snapshots_by_run ON snapshots (run_id, snapshot_id);
CREATE INDEX snapshots_by_state ON snapshots (state, kept, expires_at);
CREATE INDEX snapshots_by_key ON snapshots (key_sha256) WHERE key_sha256 IS NOT NULL;
CREATE UNIQUE INDEX snapshots_by_name ON snapshots (tenant_id, name) WHERE name IS NOT NULL;
-- One snapshot of a run is written at a time, so the row is also the lock.
CREATE UNIQUE INDEX snapshots_being_written ON snapshots (run_id) WHERE state = 'writing';

ALTER TABLE runs ADD COLUMN keep BIGINT NOT NULL DEFAULT 0; -- a gb_keep
ALTER TABLE runs ADD COLUMN snapshot_id TEXT; -- that its next sandbox starts from
ALTER TABLE runs ADD COLUMN script_snapshot_id TEXT; -- as it was before the running script
ALTER TABLE runs ADD COLUMN saved_at BIGINT; -- when snapshot_id last matched the sandbox
ALTER TABLE runs ADD COLUMN saved_all BIGINT NOT NULL DEFAULT 0; -- and nothing ran after that
ALTER TABLE runs ADD COLUMN saved_mark TEXT; -- by which the sandbox can tell that it still does
ALTER TABLE runs ADD COLUMN save_tried_at BIGINT; -- or when the sandbox was made
ALTER TABLE runs ADD COLUMN save_problem TEXT; -- what the last try could not keep, and why
ALTER TABLE runs ADD COLUMN closing BIGINT NOT NULL DEFAULT 0; -- calls wait for the last snapshot
ALTER TABLE runs ADD COLUMN restore_note TEXT; -- what no result has yet said of the new sandbox
CREATE INDEX runs_by_snapshot ON runs (snapshot_id) WHERE snapshot_id IS NOT NULL;
CREATE INDEX runs_by_script_snapshot ON runs (script_snapshot_id)
    WHERE script_snapshot_id IS NOT NULL;
CREATE INDEX runs_to_save ON runs (state) WHERE keep > 0 AND environment_id IS NOT NULL;
