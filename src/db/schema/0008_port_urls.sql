-- The URLs at which the ingress serves ports. One counts only while its lease lasts.

CREATE TABLE port_urls (
    label_sha256 TEXT PRIMARY KEY, -- of the first label of its host name, which holds the secret
    run_id TEXT NOT NULL,
    lease_epoch BIGINT NOT NULL,
    port BIGINT NOT NULL,
    opened_at BIGINT NOT NULL
);
CREATE INDEX port_urls_by_lease ON port_urls (run_id, lease_epoch);
