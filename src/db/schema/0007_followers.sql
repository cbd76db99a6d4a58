-- The sandboxes in which a process has had an egress grant, and the worker that stores their
-- decisions.
CREATE TABLE followers (
    environment_id TEXT PRIMARY KEY,
    run_id TEXT NOT NULL,
    worker_id TEXT NOT NULL
);
