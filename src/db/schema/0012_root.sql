-- Whether a run's sandboxes have root.
ALTER TABLE runs ADD COLUMN root BIGINT NOT NULL DEFAULT 0;
