"""`nodelife demo`."""

from typing import Annotated

from nodelife.cli.parameters import Option


def demo(keep: Annotated[bool, Option("--keep", help="Stay up afterwards, to try things out.")] = False) -> None:
    """Show each feature at work on a throwaway cluster. Your own cluster is never touched."""
    from nodelife.cli.up import until_interrupted
    from nodelife.tour import run_tour

    with until_interrupted():
        run_tour(keep=keep)
