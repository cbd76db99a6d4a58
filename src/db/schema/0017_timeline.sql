-- Who stopped or approved what, what each call used and changed, and indexes for the ends of ids.

ALTER TABLE runs ADD COLUMN cancelled_by TEXT; -- a token's id, like the next two
ALTER TABLE runs ADD COLUMN approved_by TEXT;  -- of approved_grants
ALTER TABLE audit ADD COLUMN interrupted_by TEXT;
ALTER TABLE audit ADD COLUMN cpu_ms BIGINT;
ALTER TABLE audit ADD COLUMN memory_peak_bytes BIGINT;
ALTER TABLE audit ADD COLUMN effects TEXT; -- a JSON object, set once when the call ends; or NULL

CREATE INDEX runs_by_ending ON runs (substr(run_id, 33));
CREATE INDEX approvals_by_ending ON approvals (substr(approval_id, 33));
CREATE INDEX artifacts_by_ending ON artifacts (substr(artifact_id, 33));
CREATE INDEX snapshots_by_ending ON snapshots (substr(snapshot_id, 33));

-- Only for SQLite.

CREATE TRIGGER effects_added AFTER UPDATE OF effects ON audit
WHEN NEW.effects IS NOT NULL AND OLD.effects IS NULL BEGIN
    INSERT INTO usage_changes VALUES
    ('trail_bytes', NEW.tenant_id, length(CAST(NEW.effects AS BLOB)));
END;
CREATE TRIGGER effects_removed AFTER DELETE ON audit WHEN OLD.effects IS NOT NULL BEGIN
    INSERT INTO usage_changes VALUES
    ('trail_bytes', OLD.tenant_id, -length(CAST(OLD.effects AS BLOB)));
END;

-- Only for PostgreSQL.

CREATE OR REPLACE FUNCTION count_effects() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM add_usage('trail_bytes', NEW.tenant_id, octet_length(NEW.effects));
    RETURN NULL;
END $$;
CREATE TRIGGER effects_added AFTER UPDATE OF effects ON audit
    FOR EACH ROW WHEN (NEW.effects IS NOT NULL AND OLD.effects IS NULL)
    EXECUTE FUNCTION count_effects();
CREATE TRIGGER effects_removed AFTER DELETE ON audit REFERENCING OLD TABLE AS changed
    FOR EACH STATEMENT
    EXECUTE FUNCTION count_rows('trail_bytes', 'COALESCE(octet_length(effects), 0)');
