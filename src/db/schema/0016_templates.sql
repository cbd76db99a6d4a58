-- Templates, their builds, and what builds share.

CREATE TABLE templates (
    template_id TEXT PRIMARY KEY,
    tenant_id TEXT NOT NULL,
    name TEXT NOT NULL,
    secret TEXT NOT NULL, -- signs its upload URLs
    created_at BIGINT NOT NULL
);
CREATE UNIQUE INDEX templates_by_name ON templates (tenant_id, name);

CREATE TABLE template_builds (
    build_id TEXT PRIMARY KEY,
    tenant_id TEXT NOT NULL,
    template_id TEXT NOT NULL,
    state TEXT NOT NULL, -- waiting (for its steps), building, ready or error
    tags TEXT NOT NULL, -- a JSON array of those that it gets when it is ready
    limits TEXT NOT NULL, -- a JSON object
    settings TEXT, -- likewise, once it is ready
    run_id TEXT,
    snapshot TEXT, -- of template_snapshots: its files so far
    memory_snapshot TEXT, -- the same, with its start command running
    failed_step TEXT,
    reason TEXT,
    alive_at BIGINT NOT NULL -- when it was last worked on, or lost a tag
);
CREATE INDEX template_builds_by_tenant ON template_builds (tenant_id, build_id);
CREATE INDEX template_builds_by_template ON template_builds (template_id, build_id);
CREATE INDEX template_builds_by_state ON template_builds (state, alive_at);
CREATE INDEX template_builds_by_snapshot ON template_builds (snapshot);
CREATE INDEX template_builds_by_memory ON template_builds (memory_snapshot);

CREATE TABLE template_tags (
    template_id TEXT NOT NULL,
    tag TEXT NOT NULL,
    build_id TEXT NOT NULL,
    created_at BIGINT NOT NULL,
    PRIMARY KEY (template_id, tag)
);
CREATE INDEX template_tags_by_build ON template_tags (build_id);

CREATE TABLE template_log (
    build_id TEXT NOT NULL,
    line BIGINT NOT NULL,
    written_at BIGINT NOT NULL,
    message TEXT NOT NULL,
    PRIMARY KEY (build_id, line)
);

-- A row is made before its snapshot, and both go once neither a key nor a build leads to them.
CREATE TABLE template_snapshots (
    name TEXT PRIMARY KEY,
    tenant_id TEXT NOT NULL,
    cache_key TEXT, -- a digest of the base and the steps that made it
    settings TEXT,
    size_bytes BIGINT NOT NULL DEFAULT 0,
    used_at BIGINT NOT NULL
);
CREATE INDEX template_snapshots_by_key ON template_snapshots (tenant_id, cache_key);

-- One for each upload URL that has been used.
CREATE TABLE template_uploads (
    nonce TEXT PRIMARY KEY,
    tenant_id TEXT NOT NULL,
    files_hash TEXT NOT NULL, -- as the client computed it
    artifact_id TEXT, -- once all of it has arrived
    created_at BIGINT NOT NULL
);
CREATE INDEX template_uploads_by_hash ON template_uploads (tenant_id, files_hash, created_at);
