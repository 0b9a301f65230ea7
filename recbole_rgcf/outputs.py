"""Assemble a run's model and result, and write them to its directory."""

import json
import logging
from dataclasses import replace
from pathlib import Path

import numpy as np
import yaml

from recbole_rgcf.config import ExecutionSettings, Record, Settings
from recbole_rgcf.data.dataset import Dataset
from recbole_rgcf.data.interactions import Interactions
from recbole_rgcf.evidence.collection import Evidence, collect_evidence
from recbole_rgcf.evidence.split_layout import compute_split_layout
from recbole_rgcf.metalearning.meta_features import compute_all_meta_features
from recbole_rgcf.models.base import ModelConfig
from recbole_rgcf.models.query import History
from recbole_rgcf.models.registry import get_hyperparameter_keys
from recbole_rgcf.models.scorers import ConstantScorer, RatingScale, Scorer
from recbole_rgcf.ops.devices import move_to_device
from recbole_rgcf.ops.sparse import SparseMatrix
from recbole_rgcf.reporting.report import render_report
from recbole_rgcf.run import Run
from recbole_rgcf.runtime import write_text_atomically
from recbole_rgcf.serving.cold_start import add_features
from recbole_rgcf.serving.recommender import Recommender
from recbole_rgcf.serving.training_data import TrainingData
from recbole_rgcf.storage.run_directory import (
    CONFIG_FILE,
    REPORT_FILE,
    RESULT_FILE,
    holds_finished_run,
)
from recbole_rgcf.strategy import load_meta_ranker
from recbole_rgcf.tuning.cold_start import ColdStart
from recbole_rgcf.tuning.final_test import FinalTest
from recbole_rgcf.tuning.result import Result
from recbole_rgcf.tuning.search import Search
from recbole_rgcf.tuning.selection import Selection

log = logging.getLogger(__name__)

_SEARCH_KEYS = {"top", "time_budget", "space", "screen", "ranker", "refit"}
_PATH_KEYS = {"data_path", "valid_file", "test_file", "item_features", "user_features"}
_CONTRIBUTION_TIME_SHARE = 0.015  # of the run so far


def build_recommender(
    dataset: Dataset,
    config: ModelConfig,
    scorer: Scorer,
    training: Interactions,
    seen: Interactions,
    fallback_config: ModelConfig,
    settings: Settings,
) -> Recommender:
    """Return a model to serve.

    Args:
        dataset: Gives the ids and the filtered rows.
        config: Of `scorer`.
        scorer: The model.
        training: What `scorer` was fitted to; its items are those that can be recommended.
        seen: Gives the pairs that are not recommended again, and the rows that an update extends.
        fallback_config: The popularity model that unknown users get.
        settings: Say how an update reads new events.
    """
    fallback = fallback_config.create_trainer(training, "cpu").build_scorer()
    filtered = dataset.filtered_rows
    untrained_item_ids = dataset.item_ids[training.item_count : seen.item_count]
    training_data = TrainingData.from_interactions(
        seen, untrained_item_ids, settings, fallback_config
    )
    return Recommender(
        training.task,
        config.to_settings(),
        move_to_device(scorer, "cpu"),
        History.from_interactions(training),
        _build_exclusions(dataset, seen, training.item_count),
        dataset.user_ids,
        dataset.item_ids[: training.item_count],
        filtered.user_ids,
        popularity=fallback.scores if isinstance(fallback, ConstantScorer) else None,
        folds_in=training.task == "ranking",
        source=config.source,
        training_data=training_data,
    )


def _build_exclusions(dataset: Dataset, seen: Interactions, item_count: int) -> SparseMatrix:
    """Return the excluded pairs of `seen` and the filtered rows, among `item_count` items."""
    filtered = dataset.filtered_rows
    user_count = len(dataset.user_ids) + len(filtered.user_ids)
    if not len(filtered.users) and seen.item_count == item_count:  # a large log needs no copy
        return SparseMatrix.from_scipy(seen.exclusion_matrix).pad_rows(user_count)
    seen = seen.excluded_pairs
    users = np.concatenate([seen.users, filtered.users])
    items = np.concatenate([seen.items, filtered.items])
    exclusions = Interactions(users, items, user_count, item_count)
    return SparseMatrix.from_scipy(exclusions[items < item_count].matrix)


def build_evidence(
    run: Run, search: Search, selection: Selection, test: FinalTest
) -> Evidence | None:
    """Return the report's breakdown of `test`; None if an interrupt ends it."""
    with search.catch_interrupt():
        return collect_evidence(
            run.dataset,
            test.scorer,
            [member.model_group for member in selection.winner.model_config.list_members()],
            test.evaluator,
            test.outcomes,
            test.baseline.outcomes if test.baseline else test.outcomes,
            run.settings.execution.sample_user_count,
            _CONTRIBUTION_TIME_SHARE * run.get_elapsed_seconds(),
        )
    return None


def build_result(
    run: Run,
    search: Search,
    selection: Selection,
    test: FinalTest,
    evidence: Evidence | None,
    model: Recommender,
    is_refitted: bool,
) -> Result:
    """Collect what the stages of `run` found."""
    dataset = run.dataset
    split = dataset.split
    meta_features = compute_all_meta_features(split.train)
    meta_ranker = load_meta_ranker(run.settings, split.is_temporal)
    sizes = {"users": split.whole.user_count - 1, "items": split.whole.item_count - 1}
    is_rating = split.task == "rating"
    return Result(
        dataset=dataset.name,
        task=split.task,
        metric=search.trial_config.objective.key,
        split=split.name,
        split_description=dataset.split_description + test.sample_note,
        row_counts=dataset.row_counts,
        sizes=sizes | {name: len(getattr(split, name)) for name in ("train", "valid", "test")},
        features=meta_features,
        trials=search.trials,
        single=test.scores[selection.single] if selection.single else None,
        blend=test.scores[selection.blend] if selection.blend else None,
        baseline_scores={m.model_config.family: test.scores[m] for m in selection.baselines},
        winner=test.scores[selection.winner],
        verdict=test.verdict,
        baseline_name=test.baseline.name if test.baseline else selection.winner.model_config.family,
        gain=test.baseline.gain if test.baseline else None,
        split_layout=compute_split_layout(split),
        evidence=evidence,
        model=model,
        config=_build_winner_settings(run.settings, dataset, selection.winner.model_config),
        is_refitted=is_refitted,
        rating_deviation=RatingScale.from_ratings(split.train.labels).deviation
        if is_rating
        else None,
        time_budget=search.budget.total_seconds if search.budget.is_limited else None,
        skipped=search.skipped,
        remarks=meta_ranker.list_remarks(meta_features),
        interrupted=search.is_interrupted,
        output=run.directory,
    )


def add_cold_start(
    result: Result, training: Interactions, seen: Interactions, cold_start: ColdStart
) -> None:
    """Extend `result` to ids with only features; see `build_recommender` for the pairs."""
    model = add_features(result.model, training, cold_start.item_model, cold_start.user_model)
    if training.item_count < seen.item_count <= len(model.item_ids):
        # Without a refit, items that users already have can be among the new ones.
        user_count, item_count = model.seen.shape
        pairs = replace(seen.excluded_pairs, user_count=user_count, item_count=item_count)
        matrix = model.seen.to_scipy().maximum(pairs.matrix)
        model = replace(model, seen=SparseMatrix.from_scipy(matrix))
    result.model = model
    tables = {"user": training.user_features, "item": training.item_features}
    result.feature_tables = {side: table.to_record() for side, table in tables.items() if table}
    if test := cold_start.test:
        result.new_item_scores = test.scores
        result.item_groups = test.groups
        description = result.split_description.partition(";")[0]
        result.split_description = (
            description.replace("known items", "all items") + test.sample_note
        )
        result.verdict = result.verdict.replace("On the test rows", "On the warm items' test rows")


def _build_winner_settings(settings: Settings, dataset: Dataset, winner: ModelConfig) -> Record:
    """Return the flat keys with which RecBole, or `--mode=train`, rebuilds `winner`."""
    omitted_keys = _SEARCH_KEYS | get_hyperparameter_keys() | set(ExecutionSettings.get_keys())
    omitted_keys -= {"use_gpu", "gpu_id"}
    values = {key: value for key, value in settings.user_values.items() if key not in omitted_keys}
    for key in values.keys() & _PATH_KEYS:
        if (path := Path(str(values[key]))).exists():
            values[key] = str(path.resolve())
    values["dataset"] = dataset.name
    if dataset.path:
        values["data_file"] = str(dataset.path)
    if not settings.split.names_split:  # the default depends on how the data is named
        random_split = "global" if settings.task == "rating" else "user"
        values["split"] = "time" if dataset.split.is_temporal else random_split
    basics = {"model": "RGCF", "task": settings.task, "seed": settings.seed}
    return basics | values | winner.to_settings()


def save_result(run: Run, result: Result, writes_model: bool = True) -> None:
    """Set `result.seconds`, and write the run's files. result.json comes last, as the marker."""
    directory = run.directory
    if directory and result.interrupted and writes_model and holds_finished_run(directory):
        log.warning("%s keeps the finished run that it holds.", directory)
        directory = None
    if directory and writes_model:
        result.model.save(directory)
        write_text_atomically(
            directory / CONFIG_FILE, yaml.safe_dump(result.config, sort_keys=False)
        )
    result.seconds = run.get_elapsed_seconds()
    if directory:
        write_records(directory, result.to_record(), render_report(result))


def write_records(directory: Path, record: Record, report: str | None = None) -> None:
    """Write report.html, if there is a `report`, and then result.json."""
    if report:
        write_text_atomically(directory / REPORT_FILE, report)
    write_text_atomically(directory / RESULT_FILE, json.dumps(record, indent=1))
