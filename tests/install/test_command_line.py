"""What kubectl's users expect of any command."""

import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from nodelife.cli.commands import COMMANDS
from nodelife.cli.main import nodelife

EXAMPLES = {name: example for section in COMMANDS.values() for name, (_, example) in section.items()}


def test_version(stage):
    version = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]["version"]
    assert stage.nodelife("--version").stdout == f"nodelife {version}\n"


@pytest.mark.parametrize("arguments", [["-h"], ["drain", "-h"], ["--context", "a", "audit", "-h"]])
def test_short_help_has_an_example(stage, arguments):
    done = stage.nodelife(*arguments)
    assert (done.returncode, "Example: nodelife" in done.stdout) == (0, True)


@pytest.mark.parametrize("name", EXAMPLES)
def test_each_example_is_valid_usage(name):
    command = nodelife.get_command(None, name)
    assert command.make_context(name, shlex.split(EXAMPLES[name])).args == []


@pytest.mark.parametrize("before", [["--context", "elsewhere"], ["--context=elsewhere"]])
def test_the_context_may_come_first(stage, before):
    assert "no context named elsewhere" in stage.nodelife(*before, "status").stderr
    assert stage.nodelife(*before).returncode == 2


@pytest.mark.parametrize(("typed", "offered"), [("dr", "drain"), ("drain --loc", "--local"), ("drain {}-", "{}-n1")])
def test_bash_completes(world, typed, offered):
    world.node()
    words = f"nodelife {typed.format(world.name)}"
    script = f"""source <(nodelife completion bash); COMP_WORDS=({words}); COMP_CWORD={words.count(" ")}
                 _nodelife_completion nodelife; echo "${{COMPREPLY[@]}}" """
    env = world.stage.env | {"PATH": f"{Path(sys.executable).parent}:/usr/bin:/bin"}
    assert subprocess.check_output(["bash", "-c", script], env=env, text=True).split() == [offered.format(world.name)]
