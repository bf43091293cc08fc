"""Counts that may be given as percentages."""


def rounded_down(amount: int | str, total: int) -> int:
    return amount if isinstance(amount, int) else int(amount.rstrip("%")) * total // 100


def rounded_up(amount: int | str, total: int) -> int:
    return amount if isinstance(amount, int) else -(-int(amount.rstrip("%")) * total // 100)


def max_unavailable(amount: int | str, total: int) -> int:
    """As kOps rounds: a percentage gives at least 1, and a plain 0 stays 0."""
    return amount if isinstance(amount, int) else max(1, rounded_down(amount, total))
