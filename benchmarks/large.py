"""The main command on the datasets that no shipped meta-ranker was trained on."""

from benchmarks.harness import measure_retrieve, print_row

RUNS = [
    ("epinions", ["--split=global"]),
    ("epinions", ["--task=rating"]),
    ("amazon-sports-5core", []),
]


def benchmark_large_datasets(data_path):
    """Each run has the default budget, and its test score is compared with the baseline's."""
    for dataset_name, flags in RUNS:
        run = measure_retrieve(f"--dataset={dataset_name}", f"--data_path={data_path}", *flags)
        result = run.result
        metric = result["metric"]
        score = result["test"][metric]
        baselines = (f"{name} {each[metric]:.4f}" for name, each in result["baselines"].items())
        note = ", ".join([f"{metric} {score:.4f}", *baselines])
        if deviation := result["rating_deviation"]:
            note += f", standardized {score / deviation:.4f}"
        note += f"; {len(result['trials'])} trials in a budget of {result['time_budget']:.0f} s"
        print_row(" ".join(["Main command", *flags]), dataset_name, run, note=note)
