-- The credentials that runs name, and what any worker needs to be the broker for a sandbox.

ALTER TABLE runs ADD COLUMN credentials TEXT;      -- a JSON array of names, or NULL
ALTER TABLE approvals ADD COLUMN credentials TEXT; -- likewise

-- Only its own sandbox trusts such an authority, and only for those domains.
CREATE TABLE broker_authorities (
    environment_id TEXT NOT NULL,
    domains_sha256 TEXT NOT NULL,
    certificate TEXT NOT NULL,
    private_key TEXT NOT NULL,
    expires_at BIGINT NOT NULL,
    PRIMARY KEY (environment_id, domains_sha256)
);

-- One for each process that the broker answers for.
CREATE TABLE broker_grants (
    environment_id TEXT NOT NULL,
    grant_id TEXT NOT NULL,
    terms TEXT NOT NULL, -- JSON
    expires_at BIGINT NOT NULL,
    PRIMARY KEY (environment_id, grant_id)
);
