"""The trainer that RecBole finds for `model: RGCF`: its interface over our trials."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any
from uuid import uuid4

import torch
from recbole.trainer import Trainer
from recbole.utils import calculate_valid_score

from recbole_rgcf.data.interactions import Split
from recbole_rgcf.ensemble.new_item_fit import create_unranked_model
from recbole_rgcf.errors import SearchError, SettingsError
from recbole_rgcf.evaluation.evaluator import Evaluator
from recbole_rgcf.evaluation.objective import Objective
from recbole_rgcf.integrations.recbole.config_adapter import parse_config, store_model_config
from recbole_rgcf.integrations.recbole.dataset import RGCFDataset, get_interactions
from recbole_rgcf.integrations.recbole.model import RGCF
from recbole_rgcf.models.base import ModelConfig
from recbole_rgcf.models.gnn.trainer import GnnTrainer
from recbole_rgcf.models.scorers import Scorer
from recbole_rgcf.runtime import limit_threads, retain_freed_memory
from recbole_rgcf.tuning.cold_start import fit_new_item_model, validate_new_items
from recbole_rgcf.tuning.dispatch import Dispatcher, GpuError, run_with_cpu_fallback
from recbole_rgcf.tuning.executors import open_executor
from recbole_rgcf.tuning.progress import ProgressReporter
from recbole_rgcf.tuning.runner import fit_model, run_trial
from recbole_rgcf.tuning.trial import Job, TrialConfig
from recbole_rgcf.tuning.trial_store import TrialStore
lazy from recbole_rgcf.strategy import run_search
lazy from recbole_rgcf.tuning.refit import refit_model
lazy from recbole_rgcf.tuning.selection import select_model

type _Refit = Callable[[], Scorer]
"""Fits the validated model to the training and validation rows."""


class _StatelessOptimizer:
    """Each family has its own optimizer, so a checkpoint holds no optimizer state."""

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        pass


class RGCFTrainer(Trainer):
    """Trains through `run_trial`, and evaluates in large batches where the settings allow."""

    model: RGCF
    device: torch.device
    saved_model_file: str

    def __init__(self, config: Any, model: RGCF) -> None:
        super().__init__(config, model)
        path = Path(self.saved_model_file)  # named to the second, which two runs may share
        self.saved_model_file = str(path.with_stem(f"{path.stem}-{uuid4().hex[:6]}"))
        self._settings = parse_config(config)
        self._trial_config = TrialConfig.from_settings(self._settings, str(self.device))
        # GAUC needs every item's rank, which only RecBole's collector has.
        self._has_gauc = "gauc" in map(str.lower, self._settings.metrics.metrics)
        if self._has_gauc:
            objective = Objective.create_default("ranking")
            self._trial_config = replace(self._trial_config, objective=objective)
        if self._settings.execution.output:
            self.logger.warning("output is not used: RecBole writes to checkpoint_dir.")

    def _build_optimizer(self, **options: Any) -> _StatelessOptimizer:
        return _StatelessOptimizer()

    def fit(
        self,
        train_data: Any,
        valid_data: Any = None,
        verbose: bool = True,
        saved: bool = True,
        show_progress: bool = False,
        callback_fn: Any = None,
    ) -> tuple[float, Any]:
        """Train or search. Under a temporal split, then refit to the validation rows too.

        Args:
            train_data: The data loader of the part that the model was constructed with.
            valid_data: The validation data loader; without it, all epochs run.
            verbose: Whether to log the checkpoint's path.
            saved: Whether to write a checkpoint at the end.
            show_progress: Whether to draw progress bars.
            callback_fn: Called after training with each validation's epoch index and score.

        Returns:
            The validation score, and all validation metrics.

        Raises:
            SearchError: No model could be trained.
            SettingsError: The settings ask for a search, and there is no `valid_data`.
        """
        model = self.model
        self.eval_collector.data_collect(train_data)
        with limit_threads(self._settings.execution.threads):
            if valid_data:
                progress = ProgressReporter(show_progress)
                fit = partial(self._fit_and_validate, valid_data, progress, callback_fn)
                run_with_cpu_fallback(fit, str(self.device))
            elif model.model_config:
                pairs = model.train_interactions
                model.set_scorer(fit_model(model.model_config, pairs, self._trial_config))
                split = Split.from_parts(pairs, pairs[:0])
                if new_items := validate_new_items(split, self._trial_config):
                    model.new_item_model = create_unranked_model(new_items.weights)
            else:
                raise SettingsError("A search needs validation data, and valid_data is empty.")
        if saved:
            self._save_checkpoint(self.epochs - 1, verbose=verbose)
        return self.best_valid_score, self.best_valid_result

    def _fit_and_validate(
        self, valid_data: Any, progress: ProgressReporter, callback: Any, device: str
    ) -> None:
        if device != str(self.device):
            self.device = self.config["device"] = torch.device(device)
            self.config["use_gpu"] = False  # else run_recbole asks the CPU for its GPU memory
            self._trial_config = replace(self._trial_config, device=device)
            self.model.reset_on_device(self.device)
        split = self._create_split(valid_data._dataset)
        is_refitted = split.is_temporal and self._settings.search.refit
        new_items = validate_new_items(split, self._trial_config)
        if self.model.model_config:
            refit = self._run_trial(self.model.model_config, split, progress, callback)
        else:
            refit = self._run_search(split, progress, refit_count=int(is_refitted))
        self.best_valid_result = self.evaluate(valid_data, load_best_model=False)
        self.best_valid_score: float = calculate_valid_score(
            self.best_valid_result, self.valid_metric
        )
        if new_items:
            self.model.new_item_model = fit_new_item_model(
                new_items, split, self.model.scorer, self._trial_config
            )
        if is_refitted:
            self.logger.info(
                "RGCF: refitting to the training and validation rows, as order=TO implies. "
                "refit=False keeps the model of the training rows."
            )
            try:
                self.model.set_scorer(refit(), is_refitted=True)
            except TimeoutError:
                self.logger.warning("RGCF: the refit exceeded time_budget, so it is not used.")

    def _create_split(self, valid_dataset: Any) -> Split:
        """Return the split of the training and validation rows, without any test row."""
        train = self.model.train_interactions
        valid = get_interactions(valid_dataset)
        if train.events is None:
            return Split.from_parts(train, valid)
        known = self.model.known_interactions
        return Split(train, valid, known, valid[:0], known, valid_dataset.split.name)

    def _run_trial(
        self, model_config: ModelConfig, split: Split, progress: ProgressReporter, callback: Any
    ) -> _Refit:
        """Train and validate `model_config`."""

        def copy_parameters(trainer: object) -> None:
            if isinstance(trainer, GnnTrainer):
                self.model.network.load_state_dict(trainer.network.state_dict())

        job = Job(model_config, split, replace(self._trial_config, valid_user_count=None))
        with progress.track_run():
            progress.report_start(job)
            trial = run_trial(job, partial(progress.report_epoch, job), copy_parameters)
        progress.report_finish(job, trial)
        if not trial.is_complete:
            error_type = SearchError if job.trial_config.device == "cpu" else GpuError
            raise error_type(f"Training {trial.status}")
        self.model.set_scorer(trial.scorer)
        for epoch, score in trial.curve:
            self.tensorboard.add_scalar("Vaild_score", score, epoch - 1)  # RecBole's spelling
            if callback:
                callback(epoch - 1, score)
        config = trial.get_refit_config()
        return partial(
            fit_model, config, split.known, self._trial_config, initial_scorer=trial.scorer
        )

    def _run_search(self, split: Split, progress: ProgressReporter, refit_count: int) -> _Refit:
        """Search and blend as the command line does."""
        settings = self._settings
        with open_executor(settings.execution) as executor, retain_freed_memory():
            dispatcher = Dispatcher(executor, TrialStore(), progress)
            budget_seconds = settings.search.time_budget
            search = run_search(
                settings, split, self._trial_config, dispatcher, budget_seconds, refit_count
            )
            winner = select_model(search).winner
        self.model.set_scorer(winner.scorer)
        store_model_config(self.config, winner.model_config)
        self.model.description = str(winner.model_config)
        self.logger.info("RGCF selected: %s", winner.model_config)
        return partial(refit_model, winner, split.known, self._trial_config, search.budget)

    def _create_evaluator(self, dataset: Any) -> Evaluator | None:
        """Return our evaluator of a held-out part, or None if RecBole's is needed."""
        if self._has_gauc or not isinstance(dataset, RGCFDataset):
            return None
        split = dataset.split
        for phase, targets, known in (
            ("valid", split.valid, split.train),
            ("test", split.test, split.known),
        ):
            is_sampled = self.config["eval_args"]["mode"][phase] not in ("full", "labeled")
            if dataset.interactions is targets and not is_sampled:
                training = self.model.fitted_interactions
                objective = self._trial_config.objective
                return Evaluator(targets, training, objective, str(self.device), known=known)
        return None

    @torch.no_grad()
    def evaluate(
        self,
        eval_data: Any,
        load_best_model: bool = True,
        model_file: str | None = None,
        show_progress: bool = False,
    ) -> Any:
        """Return the metrics of a data loader, as RecBole's Trainer does.

        They leave out the model's `new_item_model`, as the command line's warm figures do.

        Args:
            eval_data: The validation or test data loader.
            load_best_model: Whether to load a checkpoint first.
            model_file: That checkpoint; by default, the one that `fit` wrote.
            show_progress: Whether RecBole's own evaluation draws a progress bar.

        Raises:
            SettingsError: `eval_data` holds validation rows to which the model was refitted.
        """
        if not eval_data:
            return None
        if load_best_model:
            path = model_file or self.saved_model_file
            checkpoint = torch.load(path, map_location=self.device, weights_only=False)
            self.model.load_state_dict(checkpoint["state_dict"])
            self.model.load_other_parameter(checkpoint["other_parameter"])
        dataset = eval_data._dataset
        is_valid = isinstance(dataset, RGCFDataset) and dataset.interactions is dataset.split.valid
        if is_valid and self.model.is_refitted:
            raise SettingsError(
                "The model was refitted to the validation rows, so they cannot score it. Use the "
                "result of fit, or set refit=False."
            )
        self.logger.info("RGCF: evaluating %s", self.model.description)
        if (evaluator := self._create_evaluator(dataset)) is None:
            with self.model.suspend_new_items():
                return super().evaluate(eval_data, False, show_progress=show_progress)
        with retain_freed_memory(), limit_threads(self._settings.execution.threads):
            metrics = evaluator.evaluate(self.model.scorer)
        digit_count = self.config["metric_decimal_place"]
        result = {name: round(value, digit_count) for name, value in metrics.items()}
        self.wandblogger.log_eval_metrics(result, head="eval")
        return result
