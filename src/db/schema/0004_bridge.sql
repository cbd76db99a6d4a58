-- The tool bridge: which script made a call, and the calls of scripts that wait for an approval.

ALTER TABLE audit ADD COLUMN script_call_id TEXT;

CREATE TABLE bridge_records (
    tenant_id TEXT NOT NULL,
    run_id TEXT NOT NULL,
    script_sha256 TEXT NOT NULL, -- of its language, source and input
    place BIGINT NOT NULL,
    call_sha256 TEXT NOT NULL, -- of the tool and its arguments
    reply TEXT, -- JSON; null for a call that waits for approval_id
    approval_id TEXT,
    PRIMARY KEY (tenant_id, run_id, script_sha256, place)
);
