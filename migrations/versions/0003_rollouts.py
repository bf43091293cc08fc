"""Rollouts as records, and versioned operations. The JSON of format 1 is upgraded as it is read."""

from alembic import op

revision = "0003"
down_revision = "0002"

STATEMENTS = """
CREATE TABLE rollouts (
    id UUID PRIMARY KEY,
    cluster TEXT NOT NULL,
    node_group TEXT NOT NULL,
    actor TEXT NOT NULL,
    started_at TIMESTAMPTZ NOT NULL,
    finished_at TIMESTAMPTZ
);

ALTER TABLE operations ADD COLUMN rollout_id UUID, ADD COLUMN slot_granted BOOLEAN DEFAULT false NOT NULL;
CREATE INDEX operations_by_rollout ON operations (rollout_id) WHERE rollout_id IS NOT NULL;
ALTER TABLE transitions ADD COLUMN rollout_id UUID;
CREATE INDEX transitions_by_rollout ON transitions (rollout_id) WHERE rollout_id IS NOT NULL;

-- A worker saves its operation before each outside write, so this keeps one of an earlier release from acting on it.
CREATE FUNCTION refuse_downgrade() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    RAISE EXCEPTION 'a later release of nodelife has taken this operation over';
END
$$;
CREATE TRIGGER no_downgrade BEFORE UPDATE ON operations FOR EACH ROW
    WHEN (coalesce(NEW.state -> 'version', '1') < OLD.state -> 'version') EXECUTE FUNCTION refuse_downgrade();
"""


def upgrade() -> None:
    op.execute(STATEMENTS)
