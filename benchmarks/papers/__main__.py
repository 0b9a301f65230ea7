"""Run the papers' experiments. An interrupted one resumes from the files in --output."""

import argparse
import sys
from pathlib import Path

from benchmarks.papers import meta_ranker, networks, screening, searches, table3
from benchmarks.papers.workspace import Workspace

EXPERIMENTS = {
    "ablations": lambda task, workspace: meta_ranker.run_ablations(task),
    "loss_weight": lambda task, workspace: meta_ranker.sweep_loss_weight(task),
    "fidelity": lambda task, workspace: meta_ranker.compare_fidelities(task),
    "replay": searches.replay_searches,
    "rl": searches.compare_with_reinforce,
    "screens": screening.compare_screening_methods,
    "epinions": table3.reproduce_epinions_row,
    "table5": networks.train_epinions_winners,
    "families": networks.compare_with_other_families,
    "random": networks.compare_with_random_search,
    "winners": networks.compare_with_paper_winners,
    "converged": networks.compare_with_recbole_networks,
    "table3": table3.reproduce_table,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+", choices=EXPERIMENTS)
    parser.add_argument("--data_path", type=Path, default="dataset")
    parser.add_argument("--output", type=Path, default="saved/papers")
    parser.add_argument("--tasks", type=lambda text: text.split(","), default="ranking,rating")
    parser.add_argument("--threads", type=int, help="for each trial")
    flags = parser.parse_args()
    del sys.argv[1:]  # RecBole's Config parses sys.argv
    flags.output.mkdir(parents=True, exist_ok=True)
    workspace = Workspace(flags.data_path, flags.output, flags.threads)
    for name in flags.names:
        for task in flags.tasks:
            if (table := EXPERIMENTS[name](task, workspace)) is not None:
                print(f"\n{name}, {task}\n\n{table.round(4).to_markdown(index=False)}", flush=True)


if __name__ == "__main__":
    main()
