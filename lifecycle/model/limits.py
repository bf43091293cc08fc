"""Limits on what people may ask for, all well above real use. Past one, the request is refused."""

REQUEST_BYTES = 16_384
HOLDERS = 64
RULES = 128
WINDOWS = 64
HOOKS = 32
GATES = 16
TRIGGERS = 32
NEAR_MISSES = 5  # reported on one node
BMCS = 2500  # in one group; the API server would not check more
