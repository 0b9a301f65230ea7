"""Find a dataset: on disk first, then inside RecBole, then at its publisher."""

import hashlib
import importlib.util
import logging
from dataclasses import dataclass
from os import PathLike, fspath
from pathlib import Path
from tempfile import TemporaryDirectory

lazy import pandas as pd
lazy import pooch

from recbole_rgcf.config import DataSettings, InputSettings
from recbole_rgcf.data.readers.files import STANDARD_INPUT_NAMES
from recbole_rgcf.data.readers.reading import Source, read_table
from recbole_rgcf.data.readers.roles import ID_ROLES, Role
from recbole_rgcf.errors import DataError, SettingsError, format_suggestion
from recbole_rgcf.runtime import write_atomically

log = logging.getLogger(__name__)

_SNAP_URL = "https://snap.stanford.edu/data/amazon/productGraph/categoryFiles"
_SUFFIXES = [
    table_suffix + compression_suffix
    for table_suffix in (".inter", ".csv", ".tsv", ".parquet", ".jsonl", ".xlsx")
    for compression_suffix in ("", ".xz", ".gz", ".bz2", ".zst", ".zip")
]
_DOWNLOAD_TIMEOUT_SECONDS = 30


@dataclass(frozen=True)
class PublishedDataset:
    """A dataset that can be downloaded.

    Attributes:
        urls: Copies of the data, in the order in which they are tried.
        sha256: The file's checksum, if it is known.
        row_count: The number of rows, which is checked if there is no checksum.
        roles: The file's columns; it has no header.
        uses_paper_filter: Whether `apply_paper_filter` is applied.
    """

    urls: tuple[str, ...]
    sha256: str | None = None
    row_count: int | None = None
    roles: tuple[Role, ...] = (*ID_ROLES, Role.RATING, Role.TIME)
    uses_paper_filter: bool = True


PUBLISHED_DATASETS = {
    "amazon-sports": PublishedDataset(
        (f"{_SNAP_URL}/ratings_Sports_and_Outdoors.csv",),
        "a31a27e2f0cd85b50acd002378cf1a23a0b3f2659484defb3225a836118252d4",
    ),
    "amazon-beauty": PublishedDataset(
        (f"{_SNAP_URL}/ratings_Beauty.csv",),
        "17d5232b90444beecfe758ce1446e5300230491f3a88ac802992ca95fc4c150f",
    ),
    "amazon-cd": PublishedDataset(
        (f"{_SNAP_URL}/ratings_CDs_and_Vinyl.csv",),
        "74b503152bc8f92f389a1f841ec00361f903772e5ebb2b664ce678c023dbbceb",
    ),
    "amazon-movies": PublishedDataset(
        (f"{_SNAP_URL}/ratings_Movies_and_TV.csv",),
        "05fd3bbb387bca99f16b7a64a26abb736429da416e3cc0cc7423483e9ec4c265",
    ),
    "epinions": PublishedDataset(
        (
            "https://static.preferred.ai/cornac/datasets/epinions/ratings_data.zip",
            "http://www.trustlet.org/datasets/downloaded_epinions/ratings_data.txt.bz2",
        ),
        row_count=664_824,
        roles=(*ID_ROLES, Role.RATING),
        uses_paper_filter=False,
    ),
}


@dataclass(frozen=True)
class LocatedSources:
    """The tables of one dataset.

    Attributes:
        sources: The whole data; or the training, optional validation and test tables.
        is_table: Whether the user gave the first as a table, and not as a dataset's name or a
            RecBole directory.
    """

    sources: tuple[Source, ...]
    is_table: bool


def locate_sources(source: Source, settings: DataSettings) -> LocatedSources:
    """Find `source` and the held-out files that `settings` names.

    Args:
        source: A frame, a path, "-", or a dataset's name.
        settings: Where to look, and which held-out files there are.

    Raises:
        DataError: A file cannot be found or downloaded.
        SettingsError: The held-out files do not make a split.
    """
    if parts := settings.benchmark_filename:
        if len(parts) not in (2, 3):
            raise SettingsError("benchmark_filename takes train, [valid,] test.")
        if not isinstance(source, str | PathLike) or settings.valid_file or settings.test_file:
            raise SettingsError(
                "benchmark_filename needs a RecBole directory, and no valid_file or test_file."
            )
        directory = Path(source).expanduser()
        if not directory.is_dir():
            directory = settings.data_path.expanduser() / source
        prefix = directory / directory.resolve().name
        return LocatedSources(tuple(_locate_part(prefix, part) for part in parts), is_table=False)
    if settings.valid_file and not settings.test_file:
        raise SettingsError("valid_file needs a test_file too.")

    is_table = True
    if isinstance(source, str | PathLike):
        name = fspath(source)
        source = locate_dataset(name, settings)
        is_table = source in (Path(name).expanduser(), settings.data_path.expanduser() / name)
    held_out_names = filter(None, (settings.valid_file, settings.test_file))
    held_out_paths = [locate_dataset(name, settings) for name in held_out_names]
    return LocatedSources((source, *held_out_paths), is_table)


def locate_dataset(name: str, settings: DataSettings) -> Path:
    """Return the file or directory of files for a path, a RecBole directory or a dataset's name.

    Args:
        name: What the user gave.
        settings: `data_path`, and the `cache_dir` and `download_url` for a published dataset.

    Raises:
        DataError: The dataset cannot be found or downloaded.
    """
    path, data_path = Path(name).expanduser(), settings.data_path.expanduser()
    if name in STANDARD_INPUT_NAMES:
        return path
    paths = [path, data_path / name]
    for directory in (path, data_path / name, data_path):
        paths += [directory / f"{path.resolve().name}{suffix}" for suffix in _SUFFIXES]
    if name == "ml-100k" and (recbole := importlib.util.find_spec("recbole")) and recbole.origin:
        paths.append(Path(recbole.origin).parent / "dataset_example/ml-100k/ml-100k.inter")
    for file_path in paths:
        if file_path.exists() and not file_path.is_dir():
            return file_path
    if name in PUBLISHED_DATASETS:
        return _prepare_published_dataset(name, settings)
    for directory in paths[:2]:
        if name and directory.is_dir():
            return directory
    local_names = (child.name.split(".")[0] for child in data_path.glob("*"))
    raise DataError(
        f"Dataset '{name}' is not a file, and is not under --data_path ({data_path})."
        + format_suggestion(name, [*PUBLISHED_DATASETS, "ml-100k", *local_names])
    )


def apply_paper_filter(rows: pd.DataFrame) -> pd.DataFrame:
    """Keep users with 10 `rows`, then items with 10, then users with 5: one pass, not a k-core."""
    for column, min_row_count in (("user_id", 10), ("item_id", 10), ("user_id", 5)):
        rows = rows[rows.groupby(column)[column].transform("size") >= min_row_count]
    return rows


def _locate_part(prefix: Path, part: str) -> Path:
    paths = [Path(f"{prefix}.{part}{suffix}") for suffix in _SUFFIXES]
    if path := next(filter(Path.is_file, paths), None):
        return path
    raise DataError(f"benchmark_filename names '{part}', but {paths[0]} does not exist.")


def _prepare_published_dataset(name: str, settings: DataSettings) -> Path:
    """Return the dataset's atomic file in the cache, which is created on first use."""
    dataset = PUBLISHED_DATASETS[name]
    cache_directory = Path(settings.cache_dir or pooch.os_cache("recbole-rgcf")).expanduser()
    atomic_path = cache_directory / f"{name}.inter"
    if atomic_path.is_file():
        return atomic_path
    urls = {url.rpartition("/")[2]: url for url in dataset.urls}
    if settings.download_url:
        urls = {file_name: f"{settings.download_url.rstrip('/')}/{file_name}" for file_name in urls}

    if path := next(
        filter(Path.is_file, (cache_directory / file_name for file_name in urls)), None
    ):
        try:
            rows = _read_published_file(path, dataset)
        except DataError as error:
            raise DataError(
                f"{path} is not the {name} data; replace or remove it. {error}"
            ) from error
    else:
        rows = _download_rows(name, urls, cache_directory)
    if dataset.uses_paper_filter:
        rows = apply_paper_filter(rows)
    header = [f"{role}:{'token' if role in ID_ROLES else 'float'}" for role in dataset.roles]
    with write_atomically(atomic_path) as temporary_path:
        rows.to_csv(temporary_path, sep="\t", header=header, index=False)
    return atomic_path


def _download_rows(name: str, urls: dict[str, str], cache_directory: Path) -> pd.DataFrame:
    causes = []
    for file_name, url in urls.items():
        log.info("Downloading %s into %s", url, cache_directory)
        try:
            cache_directory.mkdir(parents=True, exist_ok=True)
            with TemporaryDirectory(dir=cache_directory) as directory:
                path = Path(directory, file_name)
                pooch.HTTPDownloader(timeout=_DOWNLOAD_TIMEOUT_SECONDS)(url, str(path), None)
                return _read_published_file(path, PUBLISHED_DATASETS[name])
        except (OSError, DataError) as error:
            causes.append(f"{file_name}: {error}")
    file_name, url = next(iter(urls.items()))
    raise DataError(
        f"Could not get {name}. Download {url} yourself, save it as {cache_directory / file_name} "
        f"and run again. The cause: {'; '.join(causes)}"
    )


def _read_published_file(path: Path, dataset: PublishedDataset) -> pd.DataFrame:
    if dataset.sha256:
        with path.open("rb") as stream:
            sha256 = hashlib.file_digest(stream, "sha256").hexdigest()
        if sha256 != dataset.sha256:
            raise DataError(f"Its SHA-256 is {sha256}, not the published {dataset.sha256}.")
    table = read_table(path, InputSettings(columns=dataset.roles), dataset.roles)
    rows = pd.DataFrame(
        {role.value: table.get_column(role).cells.to_pandas() for role in dataset.roles}
    )
    rows = rows[(rows != "").all(axis=1)]
    if dataset.row_count not in (None, len(rows)):
        raise DataError(f"It has {len(rows):,} rows, not the published {dataset.row_count:,}.")
    return rows
