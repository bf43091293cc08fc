"""How far two clocks may differ and still count as one."""

from datetime import timedelta

CLOCKS_AGREE_WITHIN = timedelta(seconds=2)  # the API server tells its time only in whole seconds
