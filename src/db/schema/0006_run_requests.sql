-- What the request that made a run leaves with it.

ALTER TABLE runs ADD COLUMN env TEXT; -- a JSON object, until the run ends
ALTER TABLE runs ADD COLUMN key_sha256 TEXT; -- of the tenant and its Idempotency-Key
ALTER TABLE runs ADD COLUMN request_sha256 TEXT; -- of those and the body
CREATE INDEX runs_by_key ON runs (key_sha256) WHERE key_sha256 IS NOT NULL;
