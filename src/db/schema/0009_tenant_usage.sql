-- What each tenant holds, and an index for each filter of each listing.

-- Triggers keep it, so that no count reads the rows. A tenant's figure is the sum of its parts.
-- The kinds are in db/usage.h. A row of the trail counts as its long texts, plus an allowance for
-- its other columns and its indexes.
CREATE TABLE tenant_usage (
    kind TEXT NOT NULL,
    tenant_id TEXT NOT NULL,
    part BIGINT NOT NULL,
    amount BIGINT NOT NULL,
    PRIMARY KEY (kind, tenant_id, part)
);

-- The tenants whose trail is at its cap, with nothing old enough to delete.
CREATE TABLE full_trails (
    tenant_id TEXT PRIMARY KEY
);

ALTER TABLE run_labels ADD COLUMN tenant_id TEXT NOT NULL DEFAULT '';
UPDATE run_labels SET tenant_id = runs.tenant_id FROM runs WHERE runs.run_id = run_labels.run_id;
CREATE INDEX run_labels_by_tenant ON run_labels (tenant_id, label, run_id);

CREATE INDEX runs_in_state ON runs (state, run_id);
CREATE INDEX runs_by_tenant_state ON runs (tenant_id, state, run_id);
CREATE INDEX runs_by_lease ON runs (state, lease_expires_at);
CREATE INDEX runs_with_places ON runs (tenant_id, state, sandbox_expires_at)
    WHERE sandbox_expires_at IS NOT NULL;
CREATE INDEX runs_with_sandboxes ON runs (state, executor, worker_id)
    WHERE environment_id IS NOT NULL;

CREATE INDEX artifacts_by_origin ON artifacts (origin, artifact_id);
CREATE INDEX artifacts_by_tenant_origin ON artifacts (tenant_id, origin, artifact_id);
CREATE INDEX artifacts_by_content ON artifacts (run_id, sha256, filename);

CREATE INDEX approvals_by_state ON approvals (state, approval_id);
CREATE INDEX approvals_by_tenant_state ON approvals (tenant_id, state, approval_id);
CREATE INDEX approvals_by_expiry ON approvals (state, expires_at);
CREATE INDEX approvals_by_subject ON approvals (run_id, arguments_sha256, state);

CREATE INDEX egress_by_tenant ON egress_decisions (tenant_id, decision_id);
CREATE INDEX egress_by_call ON egress_decisions (call_id, decision_id);
CREATE INDEX egress_by_run_outcome ON egress_decisions (run_id, outcome, decision_id);
CREATE INDEX egress_refusals ON egress_decisions (call_id, run_id, decision_id)
    WHERE outcome = 'refused';
CREATE INDEX egress_by_outcome ON egress_decisions (outcome, decision_id);

INSERT INTO tenant_usage SELECT 'active_runs', tenant_id, 0, COUNT(*) FROM runs
    WHERE state = 'active' GROUP BY tenant_id;
INSERT INTO tenant_usage SELECT 'unfinished_runs', tenant_id, 0, COUNT(*) FROM runs
    WHERE state IN ('active', 'suspended') GROUP BY tenant_id;
INSERT INTO tenant_usage SELECT 'artifacts', tenant_id, 0, COUNT(*) FROM artifacts
    GROUP BY tenant_id;
INSERT INTO tenant_usage
    SELECT 'replay_bytes', tenant_id, 0, SUM(512 + COALESCE(octet_length(reply), 0))
    FROM bridge_records GROUP BY tenant_id;
INSERT INTO tenant_usage SELECT 'trail_bytes', tenant_id, 0, SUM(bytes) FROM (
    SELECT tenant_id, 512 + octet_length(arguments) AS bytes FROM audit
    UNION ALL SELECT tenant_id, 1024 + 2 * octet_length(host) FROM egress_decisions
    UNION ALL SELECT tenant_id, 1024 + octet_length(destinations) FROM approvals
    UNION ALL SELECT tenant_id, 1024 + 5 * octet_length(labels) FROM runs
) AS trail GROUP BY tenant_id;

-- Only for SQLite.

CREATE VIEW usage_changes AS SELECT kind, tenant_id, amount FROM tenant_usage;
CREATE TRIGGER add_usage INSTEAD OF INSERT ON usage_changes WHEN NEW.amount <> 0 BEGIN
    INSERT INTO tenant_usage VALUES (NEW.kind, NEW.tenant_id, 0, NEW.amount)
    ON CONFLICT (kind, tenant_id, part) DO UPDATE SET amount = amount + excluded.amount;
END;

CREATE TRIGGER runs_changed AFTER UPDATE OF state ON runs BEGIN
    INSERT INTO usage_changes VALUES
    ('active_runs', NEW.tenant_id, (NEW.state = 'active') - (OLD.state = 'active')),
    ('unfinished_runs', NEW.tenant_id,
     (NEW.state IN ('active', 'suspended')) - (OLD.state IN ('active', 'suspended')));
END;
CREATE TRIGGER runs_unlabelled AFTER DELETE ON runs BEGIN
    DELETE FROM run_labels WHERE run_id = OLD.run_id;
END;
CREATE TRIGGER runs_added AFTER INSERT ON runs BEGIN
    INSERT INTO usage_changes VALUES
    ('active_runs', NEW.tenant_id, (NEW.state = 'active')),
    ('unfinished_runs', NEW.tenant_id, (NEW.state IN ('active', 'suspended'))),
    ('trail_bytes', NEW.tenant_id, (1024 + 5 * length(CAST(NEW.labels AS BLOB))));
END;
CREATE TRIGGER runs_removed AFTER DELETE ON runs BEGIN
    INSERT INTO usage_changes VALUES
    ('active_runs', OLD.tenant_id, -(OLD.state = 'active')),
    ('unfinished_runs', OLD.tenant_id, -(OLD.state IN ('active', 'suspended'))),
    ('trail_bytes', OLD.tenant_id, -(1024 + 5 * length(CAST(OLD.labels AS BLOB))));
END;
CREATE TRIGGER audit_added AFTER INSERT ON audit BEGIN
    INSERT INTO usage_changes VALUES
    ('trail_bytes', NEW.tenant_id, (512 + length(CAST(NEW.arguments AS BLOB))));
END;
CREATE TRIGGER audit_removed AFTER DELETE ON audit BEGIN
    INSERT INTO usage_changes VALUES
    ('trail_bytes', OLD.tenant_id, -(512 + length(CAST(OLD.arguments AS BLOB))));
END;
CREATE TRIGGER egress_decisions_added AFTER INSERT ON egress_decisions BEGIN
    INSERT INTO usage_changes VALUES
    ('trail_bytes', NEW.tenant_id, (1024 + 2 * length(CAST(NEW.host AS BLOB))));
END;
CREATE TRIGGER egress_decisions_removed AFTER DELETE ON egress_decisions BEGIN
    INSERT INTO usage_changes VALUES
    ('trail_bytes', OLD.tenant_id, -(1024 + 2 * length(CAST(OLD.host AS BLOB))));
END;
CREATE TRIGGER approvals_added AFTER INSERT ON approvals BEGIN
    INSERT INTO usage_changes VALUES
    ('trail_bytes', NEW.tenant_id, (1024 + length(CAST(NEW.destinations AS BLOB))));
END;
CREATE TRIGGER approvals_removed AFTER DELETE ON approvals BEGIN
    INSERT INTO usage_changes VALUES
    ('trail_bytes', OLD.tenant_id, -(1024 + length(CAST(OLD.destinations AS BLOB))));
END;
CREATE TRIGGER artifacts_added AFTER INSERT ON artifacts BEGIN
    INSERT INTO usage_changes VALUES
    ('artifacts', NEW.tenant_id, 1);
END;
CREATE TRIGGER artifacts_removed AFTER DELETE ON artifacts BEGIN
    INSERT INTO usage_changes VALUES
    ('artifacts', OLD.tenant_id, -1);
END;
CREATE TRIGGER bridge_records_added AFTER INSERT ON bridge_records BEGIN
    INSERT INTO usage_changes VALUES
    ('replay_bytes', NEW.tenant_id, (512 + COALESCE(length(CAST(NEW.reply AS BLOB)), 0)));
END;
CREATE TRIGGER bridge_records_removed AFTER DELETE ON bridge_records BEGIN
    INSERT INTO usage_changes VALUES
    ('replay_bytes', OLD.tenant_id, -(512 + COALESCE(length(CAST(OLD.reply AS BLOB)), 0)));
END;

-- Only for PostgreSQL.

-- It takes a part that no other transaction holds, or makes one, so that it never waits.
CREATE OR REPLACE FUNCTION add_usage(what TEXT, tenant TEXT, change BIGINT) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    free_part BIGINT;
BEGIN
    IF change = 0 THEN
        RETURN;
    END IF;
    SELECT part INTO free_part FROM tenant_usage WHERE kind = what AND tenant_id = tenant
        LIMIT 1 FOR UPDATE SKIP LOCKED;
    IF FOUND THEN
        UPDATE tenant_usage SET amount = amount + change
            WHERE kind = what AND tenant_id = tenant AND part = free_part;
    ELSE
        INSERT INTO tenant_usage VALUES (what, tenant, txid_current(), change);
    END IF;
END $$;

CREATE OR REPLACE FUNCTION count_state() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM add_usage('active_runs', NEW.tenant_id,
        (NEW.state = 'active')::int - (OLD.state = 'active')::int);
    PERFORM add_usage('unfinished_runs', NEW.tenant_id,
        (NEW.state IN ('active', 'suspended'))::int - (OLD.state IN ('active', 'suspended'))::int);
    RETURN NULL;
END $$;
CREATE TRIGGER runs_changed AFTER UPDATE OF state ON runs
    FOR EACH ROW EXECUTE FUNCTION count_state();

-- Its arguments are a kind, and what one row adds to it.
CREATE OR REPLACE FUNCTION count_rows() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE format('SELECT add_usage($1, tenant_id, $2 * SUM(%s)) FROM changed GROUP BY tenant_id',
                   TG_ARGV[1])
        USING TG_ARGV[0], CASE TG_OP WHEN 'INSERT' THEN 1 ELSE -1 END;
    RETURN NULL;
END $$;

DO $$
DECLARE
    counted RECORD;
BEGIN
    FOR counted IN SELECT * FROM (VALUES
        ('runs', 'active_runs', '(state = ''active'')::int'),
        ('runs', 'unfinished_runs', '(state IN (''active'', ''suspended''))::int'),
        ('runs', 'trail_bytes', '1024 + 5 * octet_length(labels)'),
        ('audit', 'trail_bytes', '512 + octet_length(arguments)'),
        ('egress_decisions', 'trail_bytes', '1024 + 2 * octet_length(host)'),
        ('approvals', 'trail_bytes', '1024 + octet_length(destinations)'),
        ('artifacts', 'artifacts', '1'),
        ('bridge_records', 'replay_bytes', '512 + COALESCE(octet_length(reply), 0)')
    ) AS counts (source, kind, amount),
      (VALUES ('insert', 'NEW'), ('delete', 'OLD')) AS events (event, side) LOOP
        EXECUTE format('CREATE TRIGGER %I AFTER %s ON %I REFERENCING %s TABLE AS changed '
                       'FOR EACH STATEMENT EXECUTE FUNCTION count_rows(%L, %L)',
                       counted.kind || '_on_' || counted.event, counted.event, counted.source,
                       counted.side, counted.kind, counted.amount);
    END LOOP;
END $$;

-- An older worker that is still running stores a run's labels without their tenant.
CREATE OR REPLACE FUNCTION complete_labels() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    UPDATE run_labels SET tenant_id = NEW.tenant_id
        WHERE run_id = NEW.run_id AND tenant_id <> NEW.tenant_id;
    RETURN NULL;
END $$;
CREATE TRIGGER runs_labelled AFTER INSERT ON runs
    FOR EACH ROW WHEN (NEW.labels <> '{}') EXECUTE FUNCTION complete_labels();

CREATE OR REPLACE FUNCTION delete_labels() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM run_labels WHERE run_id = OLD.run_id;
    RETURN NULL;
END $$;
CREATE TRIGGER runs_unlabelled AFTER DELETE ON runs
    FOR EACH ROW WHEN (OLD.labels <> '{}') EXECUTE FUNCTION delete_labels();
