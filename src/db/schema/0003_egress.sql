-- Approvals and the record of egress decisions. A grant is a number: 1 for sandbox_network, plus 2
-- for package_install.

ALTER TABLE runs ADD COLUMN approved_grants BIGINT NOT NULL DEFAULT 0;
ALTER TABLE runs ADD COLUMN sandbox_egress TEXT; -- JSON: the lists of the last sandbox

CREATE TABLE approvals (
    approval_id TEXT PRIMARY KEY,
    tenant_id TEXT NOT NULL,
    run_id TEXT NOT NULL,
    call_id TEXT NOT NULL, -- that asked
    tool TEXT NOT NULL,
    arguments_sha256 TEXT NOT NULL,
    grants BIGINT NOT NULL,
    destinations TEXT NOT NULL, -- a JSON array
    state TEXT NOT NULL,
    created_at BIGINT NOT NULL,
    expires_at BIGINT NOT NULL,
    decided_at BIGINT,
    decided_by TEXT -- a token's id
);
CREATE INDEX approvals_by_tenant ON approvals (tenant_id, approval_id);
CREATE INDEX approvals_by_run ON approvals (run_id, approval_id);

CREATE TABLE egress_decisions (
    decision_id TEXT PRIMARY KEY, -- the time, the place within the call, and the call
    decided_at BIGINT NOT NULL,
    tenant_id TEXT NOT NULL,
    run_id TEXT NOT NULL,
    call_id TEXT NOT NULL,
    tool TEXT NOT NULL,
    host TEXT NOT NULL,
    port BIGINT NOT NULL,
    address TEXT,
    outcome TEXT NOT NULL,
    reason TEXT NOT NULL
);
CREATE INDEX egress_by_run ON egress_decisions (run_id, decision_id);
CREATE INDEX egress_by_host ON egress_decisions (host, decision_id);
