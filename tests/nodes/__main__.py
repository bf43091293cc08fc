"""`python -m tests.nodes [PYTEST OPTIONS]` runs the scenarios on real kubelets.

`--compare` prints a table of kubectl against nodelife instead. `--probe` exits 0 if this machine can run nodes.
"""

import sys

from tests.nodes import enclosure

match sys.argv[1:]:
    case ["--probe"]:
        command = []
    case ["--compare", *options]:
        command = [sys.executable, "-m", "tests.nodes.compare", *options]
    case options:
        command = [sys.executable, "-m", "pytest", "tests/nodes", *options]
sys.exit(enclosure.run(command))
