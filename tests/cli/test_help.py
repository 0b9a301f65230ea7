import re

import pytest

import recbole_rgcf
from recbole_rgcf.cli.flags import FLAGS, MODES
from recbole_rgcf.config import SETTING_KEYS


def list_flag_names(text):
    return re.findall(r"^  --(\w+)", text, re.MULTILINE)


def test_help_lists_every_mode_under_its_task(run_cli):
    exit_code, output, errors = run_cli("--help")
    assert (exit_code, errors) == (0, "") and run_cli("-h")[1] == output
    sections = {part.splitlines()[0]: part for part in output.split("\n\n")}
    assert "\n  recommend " in sections["Modes to use a saved model:"]
    assert "--time_budget" in sections["Search:"]
    assert all(output.count(f"\n  {mode} ") == 1 for mode in MODES)
    assert max(map(len, output.splitlines())) <= 80


@pytest.mark.parametrize("mode", MODES)
def test_help_of_a_mode_lists_exactly_the_flags_that_it_accepts(run_cli, mode):
    exit_code, output, _ = run_cli(f"--mode={mode}", "--help")
    names = list_flag_names(output)
    assert exit_code == 0 and len(names) == len(set(names))
    expected = {name for name, flag in FLAGS.items() if mode in flag.modes}
    assert set(names) & set(FLAGS) == expected
    assert set(names) - expected <= {*SETTING_KEYS, "model"}


def test_help_of_an_unknown_mode_is_an_error(run_cli):
    exit_code, output, errors = run_cli("--mode=recomend", "--help")
    assert (exit_code, output) == (2, "") and "Did you mean 'recommend'" in errors


def test_version(run_cli):
    assert run_cli("--version") == (0, f"recbole-rgcf {recbole_rgcf.__version__}\n", "")
