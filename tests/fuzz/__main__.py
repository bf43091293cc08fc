"""`make fuzz` gives each parser to atheris in turn. ARGS may be the seconds for each, and then the parsers' names."""

import re
import subprocess
import sys
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

import atheris

with atheris.instrument_imports(include=["lifecycle", "nodelife"]):
    from tests.fuzz.parsers import PARSERS

VALUE = re.compile(rb'"[^"]*"|[0-9.]+|true|false|null|\[[^][]*\]|\{[^{}]*\}')
ODD_VALUES = ["null", "true", "[]", "{}", "[null]", '{"a":[]}', '""', '"\\u0000"', "-1", "0.5", "1e999", "9" * 30]
ODD_VALUES += ['"9999-12-31T23:59:59-23:59"', '"0001-01-01T00:00:00+23:59"', '"2030-01-01T00:00:00"', "9999", "0001"]


def fuzz(parser, seconds):
    with TemporaryDirectory() as corpus:
        for number, value in enumerate(PARSERS[parser]):
            Path(corpus, str(number)).write_text(value)
        options = [f"-max_total_time={seconds}", "-timeout=5", f"-artifact_prefix={corpus}/", "-verbosity=0"]
        atheris.Setup(
            [sys.argv[0], corpus, *options, "-print_final_stats=1"],
            lambda data: _parse(parser, data),
            custom_mutator=_mutate,
        )
        atheris.Fuzz()


def _mutate(data, longest, seed):
    """JSON is decoded in C, where atheris sees no branches, so half the time a whole value is swapped."""
    random = Random(seed)
    if random.random() < 0.5 or not (values := list(VALUE.finditer(data))):
        return atheris.Mutate(data, longest)
    old = random.choice(values)
    return (data[: old.start()] + random.choice(ODD_VALUES).encode() + data[old.end() :])[:longest]


def _parse(parser, data):
    value = data.decode(errors="replace")
    try:
        parser(value)
    except Exception:
        print(f"Add this to tests/fuzz/test_findings.py: {parser.__name__} {value!r}", file=sys.stderr)
        raise


seconds, *chosen = sys.argv[1:] or ["60"]
by_name = {parser.__name__: parser for parser in PARSERS}
if len(chosen) == 1:
    fuzz(by_name[chosen[0]], seconds)
# atheris ends the process that it runs in.
sys.exit(max(subprocess.call([sys.executable, "-m", "tests.fuzz", seconds, name]) != 0 for name in chosen or by_name))
