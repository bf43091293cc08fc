"""`python -m tests.chart [PYTEST OPTIONS]` builds the image, and runs the chart on real nodes."""

import os
import sys
import tempfile
from pathlib import Path

from nodelife.local.binaries import programs
from tests.compose import private_engine, stand_ins
from tests.nodes import enclosure

programs("helm")
with tempfile.TemporaryDirectory(prefix="nodelife-chart-") as folder:
    os.environ["NODELIFE_TEST_IMAGES"] = archive = str(Path(folder, "images.tar"))
    images = " ".join(["nodelife:test", stand_ins.IMAGES["postgres"], stand_ins.IMAGES["redis"]])
    build = f"docker build --quiet --tag nodelife:test . && docker save --output {archive} {images}"
    sys.exit(
        private_engine.run(["sh", "-c", build])
        or enclosure.run([sys.executable, "-m", "pytest", "tests/chart", *sys.argv[1:]])
    )
