-- What E2B's clients know of a run. A row outlasts its run only while a snapshot of that does.

CREATE TABLE e2b_sandboxes (
    sandbox_id TEXT PRIMARY KEY, -- a secret, as the two tokens are; the protocol shows them again
    run_id TEXT NOT NULL UNIQUE,
    tenant_id TEXT NOT NULL,
    token_id TEXT NOT NULL, -- of the key that the two tokens act for
    access_token TEXT NOT NULL,
    traffic_token TEXT NOT NULL,
    ends_at BIGINT, -- NULL once it is paused
    settings TEXT NOT NULL, -- a JSON object
    accounts TEXT, -- another, as they were last read from the sandbox
    key_sha256 TEXT UNIQUE,
    request_sha256 TEXT
);
CREATE INDEX e2b_sandboxes_by_tenant ON e2b_sandboxes (tenant_id, run_id);
CREATE INDEX e2b_sandboxes_by_end ON e2b_sandboxes (ends_at) WHERE ends_at IS NOT NULL;

CREATE TABLE e2b_contexts (
    run_id TEXT NOT NULL,
    context_id TEXT NOT NULL,
    language TEXT NOT NULL,
    directory TEXT NOT NULL,
    PRIMARY KEY (run_id, context_id)
);
