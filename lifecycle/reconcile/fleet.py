"""The Fleet's pass: sum up its groups."""

from lifecycle.kube import paths
from lifecycle.kube.errors import ApiError
from lifecycle.model import work
from lifecycle.reconcile.context import ReconcileContext
from lifecycle.reconcile.evacuation import fleet_conditions
from lifecycle.rules.rollout.status import fleet_status


def reconcile_fleet(ctx: ReconcileContext) -> work.Requeue:
    fleet = ctx.stored.fleet
    others, again = fleet_conditions(ctx)
    status = fleet_status(fleet, ctx.stored.groups, others, ctx.now())
    if fleet.resource and status and status != fleet.resource.status:
        try:
            ctx.cluster.write_status(paths.FLEETS, fleet.resource, status)
        except ApiError as error:
            if error.code not in (404, 409):  # the watcher is about to see why, and wakes us again
                raise
    return again
