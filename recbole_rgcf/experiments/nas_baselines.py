"""The architecture searches that the RGCF paper compares retrieval with."""

import math
import random
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor, nn
lazy from sklearn.ensemble import ExtraTreesRegressor

from recbole_rgcf.config import Space, Task
from recbole_rgcf.data.interactions import DataShape, Split
from recbole_rgcf.errors import validate_choice
from recbole_rgcf.evaluation.objective import Objective
from recbole_rgcf.metalearning.network_search import count_trial_operations
from recbole_rgcf.metalearning.sampling import RS10_SEARCH_SPACE
from recbole_rgcf.models.base import ModelConfig, SearchSpace, find_option_index
from recbole_rgcf.models.gnn.config import create_paper_config
from recbole_rgcf.models.gnn.network_config import NetworkConfig
from recbole_rgcf.models.gnn.residual_config import ResidualConfig
from recbole_rgcf.ops.optimizers import Adam
from recbole_rgcf.regnas.screening import screen_configs
from recbole_rgcf.runtime import use_seed
from recbole_rgcf.tuning.budget import Budget
from recbole_rgcf.tuning.samplers import Sampler, SequentialSampler
from recbole_rgcf.tuning.trial import Trial, TrialConfig

NAS_STRATEGIES = ("random", "rs10", "rl", "predictor", "regnas")

_MAX_DUPLICATE_COUNT = 1000  # consecutive duplicate proposals after which a space is exhausted
_DEFAULT_REGNAS_COUNT = 5
_MAX_COST_RATIO = 3

_TREE_COUNT = 30
_WARMUP_TRIAL_COUNT = 10
_REFIT_INTERVAL = 3
_SAMPLED_CONFIG_COUNT = 300

_CONTROLLER_WIDTH = 32
_CONTROLLER_LEARNING_RATE = 0.01
_ENTROPY_WEIGHT = 0.02
_BASELINE_TRIAL_COUNT = 20


def encode_option_indices(configs: Sequence[ModelConfig]) -> np.ndarray:
    """Return (configs, hyperparameters): each value's option index, for one family's `configs`."""
    dimensions = configs[0].get_search_space().items()
    return np.array(
        [
            [find_option_index(options, getattr(config, name)) for name, options in dimensions]
            for config in configs
        ]
    )


def list_templates(
    task: Task, space: Space, overrides: Mapping[str, object]
) -> list[NetworkConfig]:
    """Return a network for each recipe of `space` that takes `overrides`."""
    if space == "paper":
        return [create_paper_config(task)]
    return [each for each in ResidualConfig.list_configs(task) if each.accepts_overrides(overrides)]


def select_cheap_configs(
    configs: Iterable[NetworkConfig],
    template: NetworkConfig,
    overrides: Mapping[str, object],
    shape: DataShape,
) -> Iterator[NetworkConfig]:
    """Leave out residual networks that cost over 3 times `template`; some cost 100 times."""
    limit = _MAX_COST_RATIO * count_trial_operations(template.apply_overrides(overrides), shape)
    return (c for c in configs if c.follows_paper or count_trial_operations(c, shape) <= limit)


class RandomSearch:
    """Iterates over distinct configs, which it samples uniformly, until the space is exhausted.

    Args:
        templates: From `list_templates`. A sample is one of these, with new searched options.
        overrides: The hyperparameters that the user fixed.
        seed: Of the sampling.
        search_space: Replaces the templates' own searched options.
    """

    def __init__(
        self,
        templates: Sequence[NetworkConfig],
        overrides: Mapping[str, object],
        seed: int,
        search_space: SearchSpace | None = None,
    ) -> None:
        self._templates = templates
        self._overrides = overrides
        self._seed = seed
        self._search_space = search_space
        self._rng = random.Random(seed)
        self._yielded: set[ModelConfig] = set()
        self._history: list[tuple[ModelConfig, float]] = []

    def __iter__(self) -> Iterator[NetworkConfig]:
        duplicate_count = 0
        while duplicate_count < _MAX_DUPLICATE_COUNT:
            config = self.propose_config()
            if config in self._yielded:
                duplicate_count += 1
            else:
                duplicate_count = 0
                self._yielded.add(config)
                yield config

    def propose_config(self) -> NetworkConfig:
        """Return a config to train, which may have been proposed before."""
        return self._sample_config()

    def record_score(self, config: ModelConfig, score: float) -> None:
        """Learn from the signed validation `score` of a proposed `config`."""
        self._history.append((config, score))

    def _sample_config(self) -> NetworkConfig:
        templates = self._templates
        template = self._rng.choice(templates) if len(templates) > 1 else templates[0]
        space = self._search_space or template.get_variant_space()
        values = {name: self._rng.choice(options) for name, options in space.items()}
        return template.apply_overrides({**values, **self._overrides})


class PredictorSearch(RandomSearch):
    """AutoCF's search: of many random configs, proposes the one with the highest predicted rank.

    The predictor is a forest that is fitted to the ranks of the recorded scores.
    """

    _forest: ExtraTreesRegressor | None = None

    def propose_config(self) -> NetworkConfig:
        if self._forest is None:
            return self._sample_config()
        sampled = [self._sample_config() for _ in range(_SAMPLED_CONFIG_COUNT)]
        configs = [config for config in sampled if config not in self._yielded] or sampled
        return configs[int(self._forest.predict(encode_option_indices(configs)).argmax())]

    def record_score(self, config: ModelConfig, score: float) -> None:
        super().record_score(config, score)
        count_since_warmup = len(self._history) - _WARMUP_TRIAL_COUNT
        if count_since_warmup >= 0 and count_since_warmup % _REFIT_INTERVAL == 0:
            configs, scores = zip(*self._history, strict=True)
            self._forest = ExtraTreesRegressor(_TREE_COUNT, random_state=self._seed)
            self._forest.fit(encode_option_indices(configs), np.argsort(np.argsort(scores)))


class ReinforceSearch(RandomSearch):
    """GraphNAS's search: an LSTM samples one option of each dimension, and learns by REINFORCE.

    Its dimensions are fixed, so it varies only the first template.
    """

    def __init__(
        self, templates: Sequence[NetworkConfig], overrides: Mapping[str, object], seed: int
    ) -> None:
        super().__init__(templates, overrides, seed)
        option_counts = [len(options) for options in templates[0].get_variant_space().values()]
        width = _CONTROLLER_WIDTH
        with use_seed(seed):
            self._cell = nn.LSTMCell(width, width)
            self._heads = nn.ModuleList(nn.Linear(width, count) for count in option_counts)
            self._embeddings = nn.ModuleList(nn.Embedding(count, width) for count in option_counts)
        controller = nn.ModuleList([self._cell, self._heads, self._embeddings])
        self._optimizer = Adam(controller.parameters())
        self._option_indices: dict[ModelConfig, list[int]] = {}

    def _unroll_controller(self, option_indices: list[int]) -> Iterator[Tensor]:
        """Yield each dimension's log-probabilities, and then read that dimension's index."""
        inputs = torch.zeros(_CONTROLLER_WIDTH)
        state = None
        for dimension, head in enumerate(self._heads):
            state = self._cell(inputs, state)
            yield head(state[0]).log_softmax(0)
            inputs = self._embeddings[dimension](torch.tensor(option_indices[dimension]))

    @torch.no_grad()
    def propose_config(self) -> NetworkConfig:
        option_indices: list[int] = []
        for log_probabilities in self._unroll_controller(option_indices):
            probabilities = log_probabilities.exp().tolist()
            option_indices += self._rng.choices(range(len(probabilities)), probabilities)
        template = self._templates[0]
        dimensions = zip(template.get_variant_space().items(), option_indices, strict=True)
        values = {name: options[index] for (name, options), index in dimensions}
        config = template.apply_overrides({**values, **self._overrides})
        self._option_indices[config] = option_indices
        return config

    @torch.enable_grad()
    def record_score(self, config: ModelConfig, score: float) -> None:
        # The advantage is a rank among the recent scores, so the metric's scale has no effect.
        recent_scores = [past for _, past in self._history[-_BASELINE_TRIAL_COUNT:]]
        signs = [int(score > past) - int(score < past) for past in recent_scores]
        advantage = sum(signs) / max(1, len(signs))
        super().record_score(config, score)
        indices = self._option_indices[config]
        loss = torch.zeros(())
        for log_probabilities, index in zip(self._unroll_controller(indices), indices, strict=True):
            entropy = -(log_probabilities.exp() * log_probabilities).sum()
            loss = loss - advantage * log_probabilities[index] - _ENTROPY_WEIGHT * entropy
        loss.backward()
        self._optimizer.step(_CONTROLLER_LEARNING_RATE)


class _NasSampler(SequentialSampler):
    """Reports each trial's score to the search that proposed its config."""

    def __init__(
        self, search: RandomSearch, count: int | None, objective: Objective, budget: Budget
    ) -> None:
        super().__init__(search, count, budget)
        self._search = search
        self._objective = objective

    def tell(self, trial: Trial) -> None:
        score = self._objective.get_signed_score(trial.valid) if trial.is_complete else -math.inf
        self._search.record_score(trial.model_config, score)


def create_nas_sampler(
    strategy: str,
    count: int | None,
    space: Space,
    overrides: Mapping[str, object],
    split: Split,
    trial_config: TrialConfig,
    budget: Budget,
) -> Sampler:
    """Return the sampler of a search from scratch. For "regnas", this call runs the screening.

    Args:
        strategy: One of `NAS_STRATEGIES`.
        count: The number of trials. With None, "regnas" runs 5 and the others use up `budget`.
        space: "paper" or "gnn".
        overrides: The hyperparameters that the user fixed.
        split: The data.
        trial_config: Gives the seed and the objective.
        budget: The run's time and memory limits.

    Raises:
        SettingsError: `strategy` is unknown.
    """
    validate_choice("strategy", strategy, NAS_STRATEGIES)
    templates = list_templates(split.task, space, overrides)
    arguments = templates, overrides, trial_config.seed
    search: RandomSearch
    match strategy:
        case "rl":
            search = ReinforceSearch(*arguments)
        case "predictor":
            search = PredictorSearch(*arguments)
        case "rs10":
            search = RandomSearch(*arguments, RS10_SEARCH_SPACE)
        case _:
            search = RandomSearch(*arguments)
    if strategy != "regnas":
        return _NasSampler(search, count, trial_config.objective, budget)
    count = count or _DEFAULT_REGNAS_COUNT
    sampled = select_cheap_configs(search, templates[0], overrides, split.train.shape)
    configs = screen_configs(sampled, count, strategy, split, trial_config, budget)
    return SequentialSampler(configs, count, budget)
