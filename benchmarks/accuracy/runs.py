"""Run our command line and the peers, each in processes of its own."""

import hashlib
import json
import subprocess
from dataclasses import dataclass
from io import StringIO
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

from benchmarks.accuracy.protocols import (
    ID_COLUMNS,
    LIST_LENGTH,
    PROTOCOLS,
    get_feature_path,
    read_table,
)
from benchmarks.harness import PROGRAM, measure_command, measure_retrieve
from recbole_rgcf.runtime import write_text_atomically
from recbole_rgcf.storage.run_directory import RESULT_FILE


@dataclass(frozen=True)
class OurResult:
    """
    Attributes:
        score: The protocol's metric.
        seconds: Wall time of the commands, with their start-up.
        record: The run's result.json.
    """

    score: float
    seconds: float
    record: dict


@dataclass(frozen=True)
class PeerResult:
    """The result of `peers.measure_peer`."""

    name: str
    score: float
    seconds: float


def run_on_visible_rows(protocol_name, path, flags):
    """Train with `flags` on the visible rows of `path`, and score the saved model's answers."""
    protocol = PROTOCOLS[protocol_name]
    visible, hidden = protocol.split_rows(read_table(path))
    with TemporaryDirectory() as directory:

        def write_rows(flag, rows):
            rows.to_csv(table_path := Path(directory, f"{flag}.csv"), index=False)
            return f"--{flag}={table_path}"

        if protocol.is_rating:
            query_flags = ["--mode=predict", write_rows("pairs", hidden[ID_COLUMNS])]
        else:
            query_flags = ["--mode=recommend", f"--count={LIST_LENGTH}"]
        if protocol_name == "cold":
            query_flags.append(write_rows("allowed", hidden["item_id"].drop_duplicates()))
        run_directory = Path(directory, "run")
        flags = [write_rows("dataset", visible), *protocol.flags, *flags]
        training = measure_command(*PROGRAM, *flags, f"--output={run_directory}")
        query = measure_command(*PROGRAM, *query_flags, f"--saved={run_directory}")
        record = json.loads((run_directory / RESULT_FILE).read_text())
    answers = pd.read_csv(StringIO(query.result), dtype=dict(visible[ID_COLUMNS].dtypes))
    score = protocol.compute_metric(answers, hidden)
    return OurResult(score, training.seconds + query.seconds, record)


def run_on_split_files(train_path, test_path, flags):
    """Train with `flags`; the score is the command's own Recall@20 on `test_path`."""
    run = measure_retrieve(f"--dataset={train_path}", f"--test_file={test_path}", *flags)
    return OurResult(run.result["test"][f"recall@{LIST_LENGTH}"], run.seconds, run.result)


def run_peer(protocol_name, path, python, cache_directory):
    """Return the peer's result, from `cache_directory` if it was measured on the same files.

    Args:
        protocol_name: A key of `PROTOCOLS`.
        path: The interaction file.
        python: An interpreter that has the peer's libraries.
        cache_directory: Gets one JSON file for each protocol and dataset.
    """
    digest = hashlib.sha256(path.read_bytes())
    if protocol_name == "cold":
        digest.update(get_feature_path(path, "item").read_bytes())
    name = path.name.partition(".")[0]
    cache_path = cache_directory / f"{protocol_name}-{name}-{digest.hexdigest()[:8]}.json"
    if not cache_path.exists():
        cache_directory.mkdir(parents=True, exist_ok=True)
        command = [python, "-m", "benchmarks.accuracy.peers", protocol_name, path]
        write_text_atomically(cache_path, subprocess.check_output(command, text=True))
    return PeerResult(**json.loads(cache_path.read_text()))
