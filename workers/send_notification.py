"""Sends one notification, in a process of its own, as nothing else can stop a call that apprise has begun."""

import json
import sys

from apprise import Apprise, NotifyFormat, NotifyType

if __name__ == "__main__":
    url, title, body, kind = json.load(sys.stdin)
    sys.exit(0 if Apprise([url]).notify(body, title, NotifyType(kind), NotifyFormat.TEXT) else 1)
