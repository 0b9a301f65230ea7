"""Set up one run: its data, threads, workers, directory and journal."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from recbole_rgcf.config import Record, Settings
from recbole_rgcf.data.dataset import Dataset, load_dataset
from recbole_rgcf.data.readers.reading import Source
from recbole_rgcf.integrations.recbole.setting_keys import list_unused_keys
from recbole_rgcf.runtime import limit_threads, retain_freed_memory, select_device
from recbole_rgcf.storage.run_directory import (
    JOURNAL_FILE,
    find_run_directory,
    lock_run_directory,
)
from recbole_rgcf.tuning.dispatch import Dispatcher, run_with_cpu_fallback
from recbole_rgcf.tuning.executors import open_executor
from recbole_rgcf.tuning.progress import ProgressReporter
from recbole_rgcf.tuning.resources import get_default_thread_count
from recbole_rgcf.tuning.trial import TrialConfig
from recbole_rgcf.tuning.trial_store import Journal, TrialStore


@dataclass(frozen=True)
class Run:
    """
    Attributes:
        settings: The user's settings.
        dataset: The split data.
        directory: Where files are written; None writes none.
        dispatcher: Runs and journals trials; its clock started with the command.
    """

    settings: Settings
    dataset: Dataset
    directory: Path | None
    dispatcher: Dispatcher

    @property
    def preferred_device(self) -> str:
        return select_device(self.settings.execution.use_gpu, self.settings.execution.gpu_id)

    def get_elapsed_seconds(self) -> float:
        return round(self.dispatcher.progress.get_elapsed_seconds(), 2)

    def execute_on_device[T](self, function: Callable[[TrialConfig], T]) -> T:
        """Call `function` for the configured device, or for the CPU if the GPU fails at once."""
        return run_with_cpu_fallback(
            lambda device: function(TrialConfig.from_settings(self.settings, device)),
            self.preferred_device,
        )


@contextmanager
def open_run(
    source: Source,
    settings: Settings,
    progress: ProgressReporter,
    mode: Record,
    max_row_count: int | None = None,
) -> Iterator[Run]:
    """Load the data, start the workers and lock the run directory.

    Args:
        source: The data.
        settings: The user's settings.
        progress: The run's clock and display.
        mode: The mode's name and own arguments, which distinguish its runs from others.
        max_row_count: Subsample the data to this size.
    """
    options = settings.execution
    # Another thread count rounds differently, so a run without a time budget keeps one count.
    is_adaptive = not options.threads and bool(
        settings.search.time_budget or not settings.search.top
    )
    with ExitStack() as stack:
        stack.enter_context(
            limit_threads(options.threads or get_default_thread_count(), is_adaptive)
        )
        dataset = load_dataset(source, settings, max_row_count)
        stack.enter_context(retain_freed_memory())
        digests = {"rows": dataset.split.digest, "ids": dataset.id_digest}
        identity = digests | {"settings": settings.user_values} | mode
        if test_mode := settings.split.eval_args.sampled_test_mode:
            identity["test_mode"] = test_mode
        unused_keys = list_unused_keys(settings.user_values)
        directory = options.output
        if not directory and options.checkpoint_dir:
            name = f"{dataset.name}-{settings.task}"
            directory = find_run_directory(options.checkpoint_dir, name, identity, unused_keys)
        executor = stack.enter_context(open_executor(options))
        store = TrialStore()
        if directory:
            stack.enter_context(lock_run_directory(directory, identity, unused_keys))
            store = Journal(directory / JOURNAL_FILE, settings.metrics.valid_metric.lower())
        yield Run(settings, dataset, directory, Dispatcher(executor, store, progress))
