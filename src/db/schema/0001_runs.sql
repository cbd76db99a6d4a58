-- Tokens, runs and the audit trail. Times are milliseconds since the Unix epoch.

CREATE TABLE tokens (
    token_id TEXT PRIMARY KEY,
    sha256 TEXT NOT NULL UNIQUE,
    tenant_id TEXT NOT NULL,
    name TEXT,
    scopes TEXT NOT NULL, -- names, with commas between
    created_at BIGINT NOT NULL,
    expires_at BIGINT,
    revoked_at BIGINT
);

CREATE TABLE runs (
    run_id TEXT PRIMARY KEY,
    tenant_id TEXT NOT NULL,
    state TEXT NOT NULL,
    state_changed_at BIGINT NOT NULL,
    image TEXT NOT NULL,
    image_digest TEXT NOT NULL,
    cpu_millicores BIGINT NOT NULL,
    memory_bytes BIGINT NOT NULL,
    pids_max BIGINT NOT NULL,
    workspace_bytes BIGINT NOT NULL,
    inodes_max BIGINT NOT NULL,
    wall_clock_seconds BIGINT NOT NULL,
    labels TEXT NOT NULL, -- a JSON object
    on_workspace_loss TEXT NOT NULL,
    created_at BIGINT NOT NULL,
    deadline_at BIGINT,
    lease_epoch BIGINT NOT NULL,
    lease_seconds BIGINT NOT NULL,
    lease_expires_at BIGINT, -- kept by a lease that lapsed, and cleared by one that was given up
    worker_id TEXT NOT NULL, -- that last served the run
    environment_id TEXT, -- of the last lease's sandbox
    sandbox_created_at BIGINT,
    sandbox_expires_at BIGINT, -- set ahead of provisioning, to hold a place under the tenant's cap
    loss_unreported BIGINT NOT NULL DEFAULT 0 -- no command has yet said that the workspace is new
);
CREATE INDEX runs_by_tenant ON runs (tenant_id, run_id);
CREATE INDEX runs_by_state ON runs (state, state_changed_at);
CREATE INDEX runs_by_deadline ON runs (state, deadline_at);

CREATE TABLE run_labels (
    run_id TEXT NOT NULL,
    label TEXT NOT NULL, -- NAME=VALUE
    PRIMARY KEY (run_id, label)
);
CREATE INDEX run_labels_by_label ON run_labels (label, run_id);

CREATE TABLE audit (
    call_id TEXT PRIMARY KEY,
    tenant_id TEXT NOT NULL,
    run_id TEXT NOT NULL,
    lease_epoch BIGINT NOT NULL,
    token_id TEXT,
    tool TEXT NOT NULL,
    arguments TEXT NOT NULL, -- a JSON object, without file contents or input
    started_at BIGINT NOT NULL,
    outcome TEXT, -- NULL until the call ends
    duration_ms BIGINT,
    exit_code BIGINT,
    killed_by TEXT
);
CREATE INDEX audit_by_tenant ON audit (tenant_id, call_id);
CREATE INDEX audit_by_run ON audit (run_id, call_id);
CREATE INDEX audit_by_age ON audit (started_at);
