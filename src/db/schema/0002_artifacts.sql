-- Times are milliseconds since the Unix epoch. A row is made before its object and deleted after
-- it, and only a row in the state 'stored' is visible.
CREATE TABLE artifacts (
    artifact_id   TEXT PRIMARY KEY,
    tenant_id     TEXT NOT NULL,
    run_id        TEXT,
    state         TEXT NOT NULL,    -- writing, stored or deleting
    origin        TEXT NOT NULL,
    filename      TEXT NOT NULL,
    media_type    TEXT NOT NULL,
    trust         BIGINT NOT NULL,  -- a gb_trust
    size_bytes    BIGINT NOT NULL,  -- while writing, the bytes reserved
    sha256        TEXT,
    created_at    BIGINT NOT NULL,
    expires_at    BIGINT,           -- while writing, when the writer counts as dead
    block_digests TEXT
);
CREATE INDEX artifacts_by_tenant ON artifacts (tenant_id, artifact_id);
CREATE INDEX artifacts_by_run ON artifacts (run_id, artifact_id);
CREATE INDEX artifacts_by_expiry ON artifacts (expires_at);
CREATE INDEX artifacts_being_written ON artifacts (artifact_id) WHERE state = 'writing';
CREATE INDEX artifacts_being_deleted ON artifacts (artifact_id) WHERE state = 'deleting';

-- The sum of size_bytes over a tenant's rows that are writing or stored.
CREATE TABLE artifact_usage (
    tenant_id TEXT PRIMARY KEY,
    bytes     BIGINT NOT NULL
);

-- One row. The store holds the same id, which shows whether its objects are this database's.
CREATE TABLE artifact_catalog (
    catalog_id TEXT PRIMARY KEY
);
