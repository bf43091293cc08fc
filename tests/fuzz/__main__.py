"""`make fuzz` gives each parser to atheris in turn. ARGS may be the seconds for each, and then the parsers' names."""

import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import atheris

with atheris.instrument_imports(include=["lifecycle", "nodelife", "dateutil"]):
    from tests.fuzz.parsers import PARSERS


def fuzz(parser, seconds):
    with TemporaryDirectory() as corpus:
        for number, value in enumerate(PARSERS[parser]):
            Path(corpus, str(number)).write_text(value)
        options = [f"-max_total_time={seconds}", "-timeout=5", f"-artifact_prefix={corpus}/", "-verbosity=0"]
        atheris.Setup([sys.argv[0], corpus, *options, "-print_final_stats=1"], lambda data: _parse(parser, data))
        atheris.Fuzz()


def _parse(parser, data):
    value = data.decode(errors="replace")
    try:
        parser(value)
    except Exception as error:
        error.add_note(f"Add this to tests/fuzz/test_findings.py: {parser.__name__} {value!r}")
        raise


seconds, *chosen = sys.argv[1:] or ["60"]
by_name = {parser.__name__: parser for parser in PARSERS}
if len(chosen) == 1:
    fuzz(by_name[chosen[0]], seconds)
# atheris ends the process that it runs in.
sys.exit(max(subprocess.call([sys.executable, "-m", "tests.fuzz", seconds, name]) != 0 for name in chosen or by_name))
