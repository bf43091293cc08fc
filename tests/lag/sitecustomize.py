"""With this folder on PYTHONPATH, the service pauses wherever a busy machine might make it.

The cluster, the database and the watcher then disagree for longer than a test takes to look, so a test that waits for
one of them and reads another fails every time, and not once in a hundred runs.
"""

import sys
import time

PAUSE_SECONDS = 0.08  # a few of a test's polls


def pause_around_writes():
    from lifecycle.kube.api import Api

    call = Api.call

    def paused(api, method, path, **options):
        seconds = 0 if method == "GET" else PAUSE_SECONDS
        time.sleep(seconds)
        answer = call(api, method, path, **options)
        time.sleep(seconds)
        return answer

    Api.call = paused


def pause_before_recording():
    from workers.watcher.inbox import Inbox

    take = Inbox.take

    def paused(inbox, seconds):
        events = take(inbox, seconds)
        time.sleep(3 * PAUSE_SECONDS if events else 0)
        return events

    Inbox.take = paused


match sys.orig_argv[1:]:
    case ["-m", "nodelife", "worker"]:
        pause_around_writes()
    case ["-m", "nodelife", "watch"]:
        pause_around_writes()
        pause_before_recording()
