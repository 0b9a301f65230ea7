"""Score our command line and a peer on hidden rows, and print a Markdown table.

protocol  hidden rows                                        metric     peer
ranking   a random tenth of each user's rows                 Recall@20  irspack, tuned
rating    a random tenth of all rows                         RMSE       myfm
future    the latest tenth: new pairs of known ids           Recall@20  irspack, decayed popularity
repeat    the latest tenth: all pairs of known ids           Recall@20  those, and own frequency
next      each user's last event, if its pair is new         NDCG@10    as for future
cold      a random tenth of the items, ranked by themselves  Recall@20  TF-IDF cosine
presplit  none: the run's own test on NAME-test              Recall@20  none

A dataset is a RecBole .inter file, which may be compressed; for presplit, NAME-train and
NAME-test. "Reported" is the run's own test figure, from the visible rows. A gain above 1 is in
our favour. Other flags, such as --top=3, go to our training command.
"""

import argparse
import shutil
import statistics
from pathlib import Path

from benchmarks.accuracy.protocols import PROTOCOLS, get_feature_path, read_table
from benchmarks.accuracy.runs import run_on_split_files, run_on_visible_rows, run_peer
from benchmarks.papers.workspace import train_holdout_meta_ranker
from recbole_rgcf.config import parse_settings
from recbole_rgcf.data.sources import locate_dataset
from recbole_rgcf.errors import DataError, RGCFError


def create_parser():
    """Return the parser of the command's own flags."""
    parser = argparse.ArgumentParser(
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("protocol", choices=[*PROTOCOLS, "presplit"], metavar="PROTOCOL")
    parser.add_argument("datasets", nargs="+", metavar="DATASET", help="a name or a path")
    parser.add_argument("--data_path", default="dataset", help="the directory of named datasets")
    budgets = parser.add_mutually_exclusive_group()
    budgets.add_argument("--time_budget", type=float, help="seconds; by default, our command's")
    budgets.add_argument("--share", type=float, help="our budget as a share of the peer's seconds")
    parser.add_argument("--min_budget", type=float, default=10, help="under --share; 10 seconds")
    parser.add_argument(
        "--features",
        choices=["item", "user", "item,user"],
        metavar="item|user|item,user",
        help="pass the dataset's .item or .user table; by default none, or for cold, item",
    )
    parser.add_argument(
        "--peer_python",
        help="a Python 3.14 with irspack, myfm and scikit-learn; without it, no peer runs",
    )
    parser.add_argument(
        "--unseen",
        action="store_true",
        help="use a meta-ranker that is fitted without the families of the named datasets",
    )
    parser.add_argument(
        "--output", type=Path, default="saved/accuracy", help="caches peers' results and rankers"
    )
    return parser


def locate_files(name, options):
    """Return a dataset's absolute paths, under the names of our command's flags.

    Raises:
        DataError: A file or a column that `options` need is missing.
    """
    settings = parse_settings({"data_path": options.data_path}).data
    names = {"dataset": name}
    if options.protocol == "presplit":
        names = {"dataset": f"{name}-train", "test_file": f"{name}-test"}
    paths = {flag: locate_dataset(value, settings).absolute() for flag, value in names.items()}
    path = paths["dataset"]
    if ".inter" not in path.suffixes:
        raise DataError(f"{path} is not an .inter file.")
    if protocol := PROTOCOLS.get(options.protocol):
        columns = read_table(path, nrows=0).columns
        if missing := [column for column in protocol.required_columns if column not in columns]:
            raise DataError(f"{path} lacks the columns {missing}, which {options.protocol} needs.")
    sides = set(options.features.split(",") if options.features else ())
    for side in sorted(sides | {"item"} if options.protocol == "cold" else sides):
        paths[f"{side}_features"] = feature_path = get_feature_path(path, side)
        if not feature_path.is_file():
            raise DataError(f"The {side} table {feature_path} does not exist.")
    return paths


def train_unseen_ranker(options):
    """Return the absolute path of a meta-ranker that has no trial on a family of the datasets."""
    protocol = PROTOCOLS.get(options.protocol, PROTOCOLS["ranking"])
    return train_holdout_meta_ranker(
        [Path(name).name.partition(".")[0] for name in options.datasets],
        "rating" if protocol.is_rating else "ranking",
        options.output.absolute(),
        protocol.is_temporal and options.protocol != "cold",
    )


def measure_dataset(paths, options, extra_flags):
    """Return our result on `paths`, and the peer's or None."""
    paths, peer, budget = dict(paths), None, options.time_budget
    path = paths.pop("dataset")
    if options.peer_python:
        peer = run_peer(options.protocol, path, options.peer_python, options.output)
    if options.share is not None:
        budget = max(options.min_budget, round(options.share * peer.seconds))
    test_path = paths.pop("test_file", None)
    values = paths | {"time_budget": budget}
    flags = [f"--{key}={value}" for key, value in values.items() if value is not None]
    if test_path:
        return run_on_split_files(path, test_path, flags + extra_flags), None
    return run_on_visible_rows(options.protocol, path, flags + extra_flags), peer


def print_table(paths_by_name, options, extra_flags):
    """Measure each dataset and print its row at once; then print the summary of the gains."""
    protocol = PROTOCOLS.get(options.protocol)
    metric_name = (protocol or PROTOCOLS["ranking"]).metric_name
    gains = {}
    for index, (name, paths) in enumerate(paths_by_name.items()):
        ours, peer = measure_dataset(paths, options, extra_flags)
        budget = ours.record["time_budget"]
        cells = {
            "Data": name,
            "Budget": f"{budget:.0f} s" if budget else "",
            f"Our {metric_name}": f"{ours.score:.4f} in {ours.seconds:.0f} s",
        }
        if protocol:
            reported = ours.record["test"].get(metric_name.lower())
            cells["Reported"] = "" if reported is None else f"{reported:.4f}"
        if peer:
            gains[name] = peer.score / ours.score if protocol.is_rating else ours.score / peer.score
            cells["Peer"] = f"{peer.score:.4f} in {peer.seconds:.0f} s"
            cells |= {"Peer's model": peer.name, "Gain": f"{gains[name]:.3f}"}
        header = [] if index else [cells, ["---"] * len(cells)]
        for row in [*header, cells.values()]:
            print("|", " | ".join(row), "|", flush=True)
    if gains:
        mean, worst = statistics.geometric_mean(gains.values()), min(gains, key=gains.get)
        print(f"\nGain: geometric mean {mean:.3f}, worst {gains[worst]:.3f} ({worst}).")


def main():
    parser = create_parser()
    options, extra_flags = parser.parse_known_intermixed_args()
    if options.share is not None and not (options.peer_python and options.share > 0):
        parser.error(f"--share={options.share} must be positive, and needs --peer_python.")
    if options.peer_python and options.protocol == "presplit":
        parser.error("presplit has no peer, so it takes no --peer_python.")
    if options.peer_python and not shutil.which(options.peer_python):
        parser.error(f"--peer_python={options.peer_python} is not an executable.")
    try:
        paths_by_name = {name: locate_files(name, options) for name in options.datasets}
    except RGCFError as error:
        parser.error(str(error))
    if options.unseen:
        extra_flags.append(f"--ranker={train_unseen_ranker(options)}")
    print_table(paths_by_name, options, extra_flags)


if __name__ == "__main__":
    main()
