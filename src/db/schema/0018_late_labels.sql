-- `glovebox token` may migrate the database under a worker of 0.1.0, which stores a run's labels
-- without their tenant. PostgreSQL has had a trigger for that since the column was added.

UPDATE run_labels SET tenant_id = runs.tenant_id FROM runs
    WHERE run_labels.tenant_id = '' AND runs.run_id = run_labels.run_id;

-- Only for SQLite.

CREATE TRIGGER runs_labelled AFTER INSERT ON runs WHEN NEW.labels <> '{}' BEGIN
    UPDATE run_labels SET tenant_id = NEW.tenant_id
        WHERE run_id = NEW.run_id AND tenant_id <> NEW.tenant_id;
END;
