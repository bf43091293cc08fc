"""The shipped passes, run against models of the cluster, the database and the machines, on a clock that a seed fixes.

`world` wires the models together, `scenario` and `faults` draw a history, and `invariants` judges it. Nothing here
opens a socket, but for `test_models`, which holds the models against the real servers.
"""
