"""Runs the benchmarks that are named, or all. Exits 1 if a goal is missed. Give them a quiet machine."""

import compileall
import importlib
import sys

NAMES = ("drains", "karpenter", "rollouts", "release", "workers", "scale", "history")

if unknown := set(sys.argv[1:]) - set(NAMES):
    sys.exit(f"no benchmark named {', '.join(sorted(unknown))}; choose from {', '.join(NAMES)}")
for package in ("nodelife", "lifecycle", "workers"):  # as an install would, since start-up is timed
    compileall.compile_dir(package, quiet=1)
results = [importlib.import_module(f"benchmarks.{name}").main() for name in sys.argv[1:] or NAMES]
sys.exit(not all(results))
