"""The Fleet's pass: sum up its groups."""

from lifecycle.kube import paths
from lifecycle.kube.errors import ApiError
from lifecycle.model import work
from lifecycle.reconcile.guests import fleet_conditions
from lifecycle.reconcile.passes import Pass
from lifecycle.rules.group import fleet_status


def reconcile_fleet(this: Pass) -> work.Next:
    fleet = this.situation.fleet
    others, again = fleet_conditions(this)
    status = fleet_status(fleet, this.situation.groups, others, this.now())
    if fleet.resource and status and status != fleet.resource.status:
        try:
            this.cluster.write_status(paths.FLEETS, fleet.resource, status)
        except ApiError as error:
            if error.code not in (404, 409):  # the watcher is about to see why, and wakes us again
                raise
    return again
