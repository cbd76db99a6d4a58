-- A grant that a run holds for all its commands, and what moved over each connection.

ALTER TABLE runs ADD COLUMN held_grants BIGINT NOT NULL DEFAULT 0;
ALTER TABLE runs ADD COLUMN approval_hold_seconds BIGINT; -- NULL unless the run chose it

ALTER TABLE approvals ADD COLUMN run_grants BIGINT NOT NULL DEFAULT 0; -- that outlast the call

ALTER TABLE egress_decisions ADD COLUMN open_connection BIGINT; -- its number, until it has ended
ALTER TABLE egress_decisions ADD COLUMN bytes_sent BIGINT;
ALTER TABLE egress_decisions ADD COLUMN bytes_received BIGINT;
ALTER TABLE egress_decisions ADD COLUMN method TEXT;
ALTER TABLE egress_decisions ADD COLUMN path TEXT;
ALTER TABLE egress_decisions ADD COLUMN status BIGINT;
ALTER TABLE egress_decisions ADD COLUMN credential TEXT; -- its name
CREATE INDEX egress_open ON egress_decisions (open_connection, run_id)
    WHERE open_connection IS NOT NULL;
