"""Simulated time: a queue of things that happen, and the story of those that did."""

import heapq
import itertools
from datetime import UTC, datetime, timedelta

START = datetime(2027, 3, 3, 12, tzinfo=UTC)  # a Wednesday


class Timeline:
    def __init__(self, random):
        self.random, self.seconds, self.story = random, 0.0, []
        self._queue, self._order = [], itertools.count()

    def monotonic(self):
        return self.seconds

    def jitter(self):
        return self.random.random()

    def now(self):
        return START + timedelta(seconds=self.seconds)

    def stamp(self):
        """As the API server writes times."""
        return START + timedelta(seconds=int(self.seconds))

    def after(self, seconds, action, *arguments):
        heapq.heappush(self._queue, (self.seconds + seconds, next(self._order), action, arguments))

    def run(self, seconds):
        """It may be called from within an action, which is how a pass is overtaken by what happens meanwhile."""
        until, queue = self.seconds + seconds, self._queue
        while queue and queue[0][0] <= until:
            at, _, action, arguments = heapq.heappop(queue)
            self.seconds = max(self.seconds, at)
            action(*arguments)
        self.seconds = max(self.seconds, until)

    def tell(self, line):
        self.story.append((self.seconds, line))
