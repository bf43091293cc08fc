"""What a group's gates last answered."""

from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.execute("ALTER TABLE groups ADD COLUMN gates JSONB")
