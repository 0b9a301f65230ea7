"""Typed settings, parsed once from the flat keys of the command line, yaml files and Python.

The docstrings of the sections and their fields are the text of docs/reference.md.
"""

import re
from collections.abc import Mapping
from os import PathLike, fspath
from pathlib import Path
from typing import Annotated, Literal, Self, get_args

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    field_validator,
    model_validator,
)
from pydantic_core import ErrorDetails

from recbole_rgcf.errors import SettingsError, format_suggestion, validate_choice

type Record = dict[str, object]
"""Plain values by name, as yaml and JSON hold them."""

Task = Literal["ranking", "rating"]
Space = Literal["extended", "gnn", "paper"]
FeatureType = Literal["category", "tags", "number", "date", "text", "drop"]
TASKS: tuple[Task, ...] = get_args(Task)
PROPERTIES_DIRECTORY = Path(__file__).parent / "properties"

_SECONDS_PER_UNIT = {"s": 1, "min": 60, "h": 3600, "d": 86_400, "w": 604_800}
_RATING_METRICS = ("rmse", "mae")
_POINTWISE_METRICS = (*_RATING_METRICS, "auc", "logloss")
_RANKING_METRICS = (
    *("averagepopularity", "gauc", "giniindex", "hit", "itemcoverage", "map", "mrr", "ndcg"),
    *("precision", "recall", "shannonentropy", "tailpercentage"),
)


def _wrap_scalar(value: object) -> object:
    return [value] if isinstance(value, str | int | float) else value


def _split_names(value: object) -> object:
    return [name.strip() for name in value.split(",")] if isinstance(value, str) else value


def _parse_duration(value: object) -> float:
    match = re.fullmatch(rf"(\d+(?:\.\d+)?) ?({'|'.join(_SECONDS_PER_UNIT)})", str(value))
    if not match or not float(match[1]):
        raise ValueError(f"expected a length such as 30d, in {', '.join(_SECONDS_PER_UNIT)}")
    return float(match[1]) * _SECONDS_PER_UNIT[match[2]]


PositiveInt = Annotated[int, Field(ge=1)]
Names = Annotated[tuple[str, ...], BeforeValidator(_split_names), Field(min_length=1)]
_Duration = Annotated[float, BeforeValidator(_parse_duration, json_schema_input_type=str)]


class _Section(BaseModel):
    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        validate_by_name=True,
        coerce_numbers_to_str=True,
        allow_inf_nan=False,
        defer_build=True,
        use_attribute_docstrings=True,
    )

    @classmethod
    def get_keys(cls) -> list[str]:
        """Return the flat keys that belong to this section."""
        return [field.alias or name for name, field in cls.model_fields.items()]


class InputSettings(_Section):
    """How to read one table."""

    user_field: str | None = Field(None, alias="USER_ID_FIELD")
    """The user column, if its name is not a recognized one."""
    item_field: str | None = Field(None, alias="ITEM_ID_FIELD")
    """The item column, if its name is not a recognized one."""
    rating_field: str | None = Field(None, alias="RATING_FIELD")
    """The rating column, if its name is not a recognized one."""
    time_field: str | None = Field(None, alias="TIME_FIELD")
    """The time column. A name that no column has means that the data has no times."""
    event_field: str | None = Field(None, alias="EVENT_FIELD")
    """The column of event types, such as view and purchase."""
    weight_field: str | None = Field(None, alias="WEIGHT_FIELD")
    """A column of quantities or counts; a pair's weight is log(1 + its total)."""
    columns: Names | None = None
    """The column names, in order, of a file without a header."""
    input_format: Literal["table", "adjacency"] = "table"
    """With `adjacency`, each line is a user and then that user's items."""
    time_format: str | None = None
    """A strftime pattern for the time column; detected by default."""
    encoding: str | None = None
    """The encoding of a text file; detected by default."""
    field_separator: str | None = None
    """The delimiter of a text file; detected by default."""

    @field_validator("field_separator")
    @classmethod
    def _decode_tab_escape(cls, separator: str | None) -> str | None:
        return separator and separator.replace(r"\t", "\t")


class DataSettings(InputSettings):
    """Where the interactions are, how to read them, and which rows to keep."""

    data_path: Path = Path("dataset")
    """The directory in which a dataset's name is looked up."""
    data_file: str | None = None
    """The table of interactions, for a yaml file. `--dataset` overrides it."""
    valid_file: str | None = None
    """A table of validation rows. It needs `test_file`."""
    test_file: str | None = None
    """A table of test rows. The dataset is then the training file."""
    benchmark_filename: Names | None = None
    """The parts of a RecBole directory that is already split, as in `[train, valid, test]`."""
    cache_dir: str | None = None
    """The directory for downloaded datasets; by default, the user's cache directory."""
    download_url: str | None = None
    """Replaces the base address from which a named dataset is downloaded."""
    val_interval: dict[str, object] | None = None
    """Keeps the rows whose columns have these values, as in `{rating: "[4,inf)"}`."""
    user_inter_num_interval: str | None = None
    """Keeps the users with this many distinct items, as in `[5,inf)`."""
    item_inter_num_interval: str | None = None
    """Keeps the items with this many distinct users, as in `[5,inf)`."""
    rm_dup_inter: Literal["first", "last"] | None = None
    """Which rating of a repeated (user, item) pair is kept; `last` by default."""
    load_col: dict[str, list[str] | str] | None = None
    """The feature columns of a RecBole directory's tables, as in `{item: [item_id, class]}`."""
    user_features: object = None
    """A table of user attributes, keyed by id: a path, or in Python a frame."""
    item_features: object = None
    """A table of item attributes, keyed by id: a path, or in Python a frame."""
    feature_types: dict[str, FeatureType] | None = None
    """Replaces inferred types of feature columns, as in `{zip: category, url: drop}`."""

    @property
    def forbids_merging(self) -> bool:
        """Whether the user set `rm_dup_inter` to None, which in RecBole keeps repeated pairs."""
        return self.rm_dup_inter is None and "rm_dup_inter" in self.model_fields_set


class EvalArgs(_Section):
    """RecBole's `eval_args`; None stands for a key that the user left out."""

    split: dict[Literal["RS", "LS", "TS"], tuple[float, ...] | str] | None = None
    """Ratios, as in `{RS: [8, 1, 1]}`, or each user's last rows: `{LS: valid_and_test}`."""
    group_by: str | None = None
    """`user` divides each user's rows, and `none` divides all rows at once."""
    order: Literal["RO", "TO"] | None = None
    """The order of the rows before they are divided: random (`RO`) or by time (`TO`)."""
    mode: str | dict[Literal["valid", "test"], str] | None = None
    """`full` ranks all items. `uni100` or `pop100` tests among 100 sampled negative items."""

    @model_validator(mode="before")
    @classmethod
    def _validate_keys(cls, values: object) -> object:
        if not isinstance(values, dict):
            raise ValueError("expected a mapping, as in {group_by: user, order: RO}")
        for key in values:
            validate_choice("a key", key, cls.model_fields)
        # RecBole reads an explicit `group_by: ~` as no grouping.
        return values | {"group_by": "none"} if values.get("group_by", "") is None else values

    @property
    def sampled_test_mode(self) -> str | None:
        """The test's mode if it samples negative items, as "uni100" does."""
        mode = self.mode
        if isinstance(mode, dict):
            mode = mode.get("test", mode.get("valid"))
        return None if mode in ("full", "labeled") else mode

    def require_full_mode(self, command: str) -> None:
        """Raise SettingsError, which names `command`, if the test is sampled."""
        if self.sampled_test_mode:
            raise SettingsError(f"{command} ranks all items, so set eval_args.mode to full.")


class SplitSettings(_Section):
    """How to divide the rows into training, validation and test."""

    method: Literal["user", "global", "time", "last", "cold"] | None = Field(None, alias="split")
    """What is held out. By default `time` for a table with times, else `user`, or for rating
    `global`."""
    eval_args: EvalArgs = Field(default_factory=EvalArgs)
    """RecBole's form of the split. Its keys override `split`."""
    test_seconds: _Duration | None = Field(None, alias="test_period")
    """The length of the test window and of validation's, as in `30d`; in s, min, h, d or w."""

    @property
    def names_split(self) -> bool:
        """Whether the user set anything that decides the split."""
        args = self.eval_args
        return bool(self.method or self.test_seconds or args.split or args.group_by or args.order)


class TargetSettings(_Section):
    """Which events a model predicts, and how much each event counts."""

    repeatable: bool = False
    """Whether a user's own items may be recommended and count as hits."""
    target_event: Names | None = None
    """The event types to predict; by default all. The other types remain input."""
    event_weights: dict[str, Annotated[float, Field(gt=0)]] | None = None
    """The weight of each event type, as in `{purchase: 5}`; an unnamed type has weight 1."""


class MetricSettings(_Section):
    """The metrics to report. They always include `valid_metric`."""

    metrics: Annotated[tuple[str, ...], BeforeValidator(_wrap_scalar)] = ()
    """RecBole's metrics to report; by default Recall and NDCG, or for rating RMSE and MAE."""
    topk: Annotated[tuple[PositiveInt, ...], BeforeValidator(_wrap_scalar)] = ()
    """The list lengths at which ranking metrics are computed; 20 by default."""
    valid_metric: str = ""
    """The metric that chooses the model, as in `NDCG@10`; by default, the first one reported."""
    tail_ratio: Annotated[float, Field(gt=0)] | None = None
    """For TailPercentage, the share of items in the tail; above 1, their largest row count."""

    def infer_task(self) -> Task:
        """Return the task that the metrics imply."""
        is_pointwise = any(name.lower() in _POINTWISE_METRICS for name in self.metrics)
        return "rating" if is_pointwise else "ranking"

    def apply_defaults(self, task: Task) -> Self:
        """Return complete settings for `task`, in which `valid_metric` is a computed metric."""
        is_rating = task == "rating"
        metrics = self.metrics or (("RMSE", "MAE") if is_rating else ("Recall", "NDCG"))
        topk = self.topk or ((10,) if is_rating else (20,))
        has_cutoff = not is_rating and metrics[0].lower() != "gauc"
        default_metric = f"{metrics[0]}@{topk[0]}" if has_cutoff else metrics[0]
        valid_metric = self.valid_metric or default_metric
        name, _, cutoff = valid_metric.partition("@")
        if name.lower() not in map(str.lower, metrics):
            metrics = (*metrics, name)
        for metric in metrics:
            options = _RATING_METRICS if is_rating else _RANKING_METRICS
            validate_choice(f"A {task} metric", metric.lower(), options)
        if (is_rating or name.lower() == "gauc") == cutoff.isdigit() or cutoff == "0":
            raise SettingsError(
                f"valid_metric must look like {default_metric}, not '{valid_metric}'."
            )
        if cutoff and int(cutoff) not in topk:
            topk = (*topk, int(cutoff))
        return self.model_copy(
            update={"metrics": metrics, "topk": topk, "valid_metric": valid_metric}
        )


class SearchSettings(_Section):
    """Which models are trained, and for how long."""

    space: Space = "extended"
    """`paper` has the RGCF paper's networks, `gnn` the residual ones, and `extended` all
    families."""
    top: PositiveInt | None = None
    """The number of configurations to train. Without `time_budget`, the result is repeatable."""
    time_budget: Annotated[float, Field(ge=1)] | None = None
    """Wall seconds for the whole command. Without it and `top`, the data's size decides."""
    screen: Literal["none", "regnas", "early"] = "none"
    """Preselects networks by the ReG-NAS proxy (`regnas`) or by a short training (`early`)."""
    meta_ranker_path: str | None = Field(None, alias="ranker")
    """A meta-ranker file to use instead of the shipped one. `--mode=meta-train` writes it."""
    eval_step: PositiveInt | None = None
    """The epochs between validations; by default, the family's."""
    stopping_step: Annotated[int, Field(ge=0)] | None = None
    """The validations without improvement that a trial is allowed; by default, the family's."""
    refit: bool = True
    """Whether the tested model is trained again on all rows before it is saved."""


class ExecutionSettings(_Section):
    """Where a run executes and writes. A run resumes even if these have changed."""

    output: Path | None = None
    """The run directory, from which the same command resumes."""
    checkpoint_dir: Path | None = None
    """Without `output`, the run directory is created in here. The command line's default is
    `saved`; without either setting, a Python call writes no files."""
    workers: PositiveInt = 1
    """The number of local processes that run trials."""
    scheduler: str | None = None
    """The address of a Dask scheduler, whose workers run the trials."""
    threads: PositiveInt | None = None
    """The number of threads of each process; by default, the available cores."""
    use_gpu: bool = True
    """Whether to train on a GPU, if torch finds one."""
    gpu_id: str = "0"
    """The GPU's index among those in `CUDA_VISIBLE_DEVICES`."""
    show_progress: bool = False
    """Whether a terminal gets progress bars. The command line's default is true; Python calls
    take `progress` instead."""
    sample_user_count: Annotated[int, Field(ge=0, le=100)] = Field(3, alias="sample_users")
    """The number of users whose histories report.html shows."""


class GeneralSettings(_Section):
    """What is predicted, and the seed."""

    task: Task | None = None
    """`ranking` predicts each user's items, and `rating` the ratings of pairs. By default
    `ranking`, unless `metrics` has a rating metric."""
    seed: Annotated[int, Field(ge=0, lt=2**31)] = 2020
    """The seed of the split and of training."""


class Settings(_Section):
    """All settings of a run."""

    task: Task
    seed: int
    data: DataSettings
    split: SplitSettings
    target: TargetSettings
    metrics: MetricSettings
    search: SearchSettings
    execution: ExecutionSettings
    extra: Record
    """The keys of no section: hyperparameters, and RecBole's settings for its own models."""
    user_values: Record
    """Every flat key that the user set, except to a frame, from which config.yaml is written."""


SECTIONS = (
    GeneralSettings,
    DataSettings,
    SplitSettings,
    TargetSettings,
    MetricSettings,
    SearchSettings,
    ExecutionSettings,
)
SETTING_KEYS = frozenset(key for section in SECTIONS for key in section.get_keys())


def _format_problem(problem: ErrorDetails) -> str:
    key = ".".join(str(part) for part in problem["loc"][:2] if "[" not in str(part))
    hint = ""
    if problem["type"] == "literal_error":
        options = re.findall("'(.*?)'", problem["ctx"]["expected"])
        hint = format_suggestion(str(problem["input"]), options)
    message = problem["msg"].removeprefix("Value error, ").removesuffix(".")
    ending = "" if message.endswith("?") else "."
    return f"{key}={problem['input']!r}: {message[0].lower()}{message[1:]}{ending}{hint}"


def parse_section[T: _Section](section: type[T], values: Mapping[str, object]) -> T:
    """Build `section` from those of `values` that are its keys.

    Raises:
        SettingsError: A value is invalid; the message lists every such key.
    """
    try:
        return section.model_validate({k: values[k] for k in section.get_keys() if k in values})
    except ValidationError as error:
        # A union reports one problem for each alternative; the first is enough.
        first_problems = {problem["loc"][0]: problem for problem in reversed(error.errors())}
        raise SettingsError(" ".join(map(_format_problem, first_problems.values()))) from None


def parse_settings(values: Mapping[str, object]) -> Settings:
    """Parse flat keys. A value of None means that the key is not set, except for `rm_dup_inter`.

    Raises:
        SettingsError: A value is invalid; the message lists every such key.
    """
    user_values = {
        key: fspath(value) if isinstance(value, PathLike) else value
        for key, value in values.items()
        if value is not None or key == "rm_dup_inter"
    }
    problems = []
    for section in SECTIONS:
        try:
            parse_section(section, user_values)
        except SettingsError as error:
            problems.append(str(error))
    if problems:
        raise SettingsError(" ".join(problems))
    general = parse_section(GeneralSettings, user_values)
    metrics = parse_section(MetricSettings, user_values)
    task = general.task or metrics.infer_task()
    return Settings.model_construct(
        task=task,
        seed=general.seed,
        data=parse_section(DataSettings, user_values),
        split=parse_section(SplitSettings, user_values),
        target=parse_section(TargetSettings, user_values),
        metrics=metrics.apply_defaults(task),
        search=parse_section(SearchSettings, user_values),
        execution=parse_section(ExecutionSettings, user_values),
        extra={key: value for key, value in user_values.items() if key not in SETTING_KEYS},
        user_values={k: v for k, v in user_values.items() if not hasattr(v, "columns")},
    )
