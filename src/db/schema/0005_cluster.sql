-- What the workers of a cluster tell one another. One host leaves the new tables empty.

ALTER TABLE runs ADD COLUMN executor TEXT NOT NULL DEFAULT ''; -- HOST:PORT, of the last sandbox
CREATE INDEX runs_by_executor ON runs (executor) WHERE state = 'active';

CREATE TABLE drained_executors (
    address TEXT PRIMARY KEY
);

CREATE TABLE workers (
    worker_id TEXT PRIMARY KEY,
    seen_at BIGINT NOT NULL -- by the database's clock
);

CREATE TABLE turns (
    run_id TEXT NOT NULL,
    lease_epoch BIGINT NOT NULL,
    turn BIGINT NOT NULL, -- a gb_turn
    call_id TEXT NOT NULL,
    worker_id TEXT NOT NULL,
    awaits_input BIGINT NOT NULL DEFAULT 0,
    PRIMARY KEY (run_id, lease_epoch, turn),
    UNIQUE (call_id, turn)
);

-- A command's input, on its way from the worker that got it to the one that runs the command.
CREATE TABLE input_pieces (
    call_id TEXT NOT NULL,
    turn BIGINT NOT NULL,
    position BIGINT NOT NULL,
    base64 TEXT NOT NULL, -- empty for the end of the input
    PRIMARY KEY (call_id, position),
    FOREIGN KEY (call_id, turn) REFERENCES turns (call_id, turn) ON DELETE CASCADE
);

CREATE TABLE cancellations (
    subject TEXT PRIMARY KEY, -- a call's id, or the digest that names an MCP request
    asked_at BIGINT NOT NULL -- by the database's clock
);
