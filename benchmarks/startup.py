"""Each short command on a small generated log, compared with importing torch."""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.generated_log import LogSize, write_log
from benchmarks.harness import PROGRAM, format_targets, measure_command, print_row
from recbole_rgcf.serving.recommender import load

_SIZE = LogSize(event_count=50_000, user_count=2000, item_count=2000)
_REPEAT_COUNT = 3
_MAX_RECOMMEND_OVERHEAD_SECONDS = 0.5
_BLEND_SETTINGS = """
family: blend
members: [{family: two_hop}, {family: transitions}, {family: als, factors: 32}]
weights: {"two_hop: uniform": [1, 0, 0],
  "transitions: harmonic": [1, 0, 0], "als: score": [1, 0, 0]}
"""
_PYTHON_SCRIPT = "import sys, recbole_rgcf; recbole_rgcf.load(sys.argv[1]).recommend(sys.argv[2])"


def _list_commands(directory):
    """Train a blend in `directory`, and return the arguments of each command by its label."""
    log_path, settings_path, new_path = (
        directory / n for n in ("log.csv", "blend.yaml", "new.csv")
    )
    write_log(_SIZE, log_path)
    settings_path.write_text(_BLEND_SETTINGS)
    dataset = f"--dataset={log_path}"
    measure_command(
        *PROGRAM, dataset, f"--config_files={settings_path}", f"--output={directory}/run"
    )
    model = load(directory / "run")
    user, item = model.user_ids[1], model.item_ids[1]
    new_path.write_text(f"user_id,item_id,timestamp\n{user},{item},2026-01-01 00:00:00\n")
    saved = *PROGRAM, f"--saved={directory}/run"
    return {
        "`recommend` for one user": (*saved, "--mode=recommend", f"--users={user}"),
        "`recommend` for a history": (*saved, "--mode=recommend", f"--history={item}"),
        "`similar` for one item": (*saved, "--mode=similar", f"--items={item}"),
        "`predict` for one pair": (*saved, "--mode=predict", f"--pairs={new_path}"),
        "`update` by one event": (*saved, "--mode=update", f"--dataset={new_path}", "--output=new"),
        "`load` and `recommend` in Python": (
            sys.executable,
            "-c",
            _PYTHON_SCRIPT,
            directory / "run",
            user,
        ),
        "`features`": (*PROGRAM, dataset, "--mode=features"),
        "`suggest`": (*PROGRAM, dataset, "--mode=suggest"),
        "A run of one trial": (*PROGRAM, dataset, "--family=two_hop", "--top=1"),
    }


def benchmark_startup():
    """Time the whole process of each command."""
    reference = measure_command(sys.executable, "-c", "import torch", repeat_count=_REPEAT_COUNT)
    with TemporaryDirectory() as directory:
        for label, arguments in _list_commands(Path(directory)).items():
            measurement = measure_command(*arguments, repeat_count=_REPEAT_COUNT)
            overhead_seconds = measurement.seconds - reference.seconds
            note = f"{overhead_seconds:+.2f} s"
            if label.startswith("`recommend`"):
                is_met = overhead_seconds <= _MAX_RECOMMEND_OVERHEAD_SECONDS
                note += "; " + format_targets(
                    {f"at most {_MAX_RECOMMEND_OVERHEAD_SECONDS} s": is_met}
                )
            print_row(f"{label}, vs. `import torch`", "generated", measurement, reference, note)
