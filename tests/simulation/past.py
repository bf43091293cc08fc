"""What the service could have known.

No service can act on what happened an instant ago. So a state counts against it only if that state has held since
before the pass began or, where the service relies on its watcher, for longer than the watcher may lag.
"""

from tests.simulation.truth import Moment

WATCHER_LAG = 7


class Violation(BaseException):
    """Its first argument names the promise. Nothing in the product may catch it."""


def require(holds, promise, detail):
    if not holds:
        raise Violation(promise, detail)


class Past:
    def __init__(self, world):
        self.world, self.moments = world, []

    def record(self):
        cluster = self.world.cluster
        self.moments.append(
            Moment(self.world.timeline.seconds, dict(cluster.nodes), dict(cluster.groups), cluster.fleet)
        )

    @property
    def present(self):
        return self.moments[-1]

    def since(self, lag=0):
        """The moments that the running pass could have seen, the present one first."""
        start = self.world.service.pass_began - lag
        for moment in reversed(self.moments):
            yield moment
            if moment.seconds < start:
                return

    def throughout(self, state, lag=0):
        return all(map(state, self.since(lag)))
