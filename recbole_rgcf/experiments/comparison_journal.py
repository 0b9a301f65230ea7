"""What a comparison has finished: its trials and its tests, from which it resumes."""

from pathlib import Path

from pydantic import BaseModel, ConfigDict

from recbole_rgcf.models import MODEL_VERSION
from recbole_rgcf.storage.journal import append_journal_record, read_journal
from recbole_rgcf.tuning.trial_store import Journal, TrialStore

_DIRECTORY_NAME = "comparison-journals"


class SeedResult(BaseModel):
    """The test of one model and seed. The field names are those in tests.jsonl.

    Attributes:
        key: Identifies the model, the seed and the test.
        model: A short name of what was tested.
        parameters: Its hyperparameters.
        metrics: On the test rows.
        group_values: The choosing metric in each group of users; empty if it has no interval.
        seconds: The wall time to find and train the model.
        notes: For the model's row.
        model_version: Of the code that trained it.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    key: str
    model: str
    parameters: str
    metrics: dict[str, float]
    group_values: list[float]
    seconds: float
    notes: list[str]
    model_version: int = MODEL_VERSION


class ComparisonJournal:
    """Each search has its own file, because a resumed search replays every trial in it."""

    def __init__(self, run_directory: Path | None, metric_key: str) -> None:
        """
        Args:
            run_directory: Where the files are; None keeps everything in memory.
            metric_key: The metric that chooses.

        Raises:
            StorageError: A line is damaged.
        """
        self._directory = run_directory and run_directory / _DIRECTORY_NAME
        self._metric_key = metric_key
        self._tests_path = self._directory and self._directory / "tests.jsonl"
        results = (
            read_journal(self._tests_path, SeedResult.model_validate) if self._tests_path else []
        )
        self._results = {each.key: each for each in results if each.model_version == MODEL_VERSION}

    @property
    def has_results(self) -> bool:
        """Whether any test is stored, and so our first search has finished."""
        return bool(self._results)

    def open_trials(self, name: str) -> TrialStore:
        """Return the store of the trials in the file `name`.jsonl."""
        if not self._directory:
            return TrialStore()
        return Journal(self._directory / f"{name}.jsonl", self._metric_key)

    def find_result(self, key: str) -> SeedResult | None:
        """Return the stored test of `key`, if there is one."""
        return self._results.get(key)

    def add_result(self, result: SeedResult) -> None:
        """Store `result`."""
        self._results[result.key] = result
        if self._tests_path:
            append_journal_record(self._tests_path, result.model_dump(mode="json"))
