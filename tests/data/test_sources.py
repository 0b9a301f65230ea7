import bz2
import hashlib
import threading
import zipfile
from dataclasses import replace
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pandas as pd
import pytest

from recbole_rgcf.config import DataSettings
from recbole_rgcf.data.loading import Role, load_events
from recbole_rgcf.data.sources import PUBLISHED_DATASETS, apply_paper_filter
from recbole_rgcf.errors import DataError, SettingsError

SPORTS_FILE = "ratings_Sports_and_Outdoors.csv"
SPORTS_ROWS = [f"u{user},00{item},5.0,1300000000" for user in range(12) for item in range(10)]
SPORTS_CONTENT = "\n".join([*SPORTS_ROWS, "inactive,001,1.0,1300000000"]).encode()
EPINIONS_CONTENT = b"\n 1 100 4\n1 101 5\n"


@pytest.fixture
def settings(tmp_path, monkeypatch):
    """Settings for a loopback server of the directory `served`, which has a small Sports file."""
    for name in ("served", "cache"):
        Path(name).mkdir()
    Path("served", SPORTS_FILE).write_bytes(SPORTS_CONTENT)
    sha256 = hashlib.sha256(SPORTS_CONTENT).hexdigest()
    for name, changes in {
        "amazon-sports": {"sha256": sha256},
        "epinions": {"row_count": 2},
    }.items():
        monkeypatch.setitem(PUBLISHED_DATASETS, name, replace(PUBLISHED_DATASETS[name], **changes))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path / "served")
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield DataSettings(download_url=f"http://127.0.0.1:{server.server_port}", cache_dir="cache")
        server.shutdown()


def test_a_download_is_verified_filtered_and_cached(settings):
    loaded = load_events("amazon-sports", settings, [Role.RATING, Role.TIME])
    assert (len(loaded.events), loaded.item_ids[1], loaded.is_table) == (120, "000", False)
    Path("served", SPORTS_FILE).unlink()
    assert len(load_events("amazon-sports", settings).events) == 120


@pytest.mark.parametrize("is_missing", [True, False])
def test_a_failed_download_says_where_to_save_the_file(settings, is_missing):
    path = Path("served", SPORTS_FILE)
    path.unlink() if is_missing else path.write_bytes(SPORTS_CONTENT[:-9])
    with pytest.raises(DataError, match=f"save it as cache/{SPORTS_FILE}"):
        load_events("amazon-sports", settings)
    assert not list(Path("cache").iterdir())
    Path("cache", SPORTS_FILE).write_bytes(SPORTS_CONTENT)
    assert len(load_events("amazon-sports", settings).events) == 120


@pytest.mark.parametrize("is_zip", [True, False])
def test_epinions_comes_from_either_copy(settings, is_zip):
    if is_zip:
        with zipfile.ZipFile("served/ratings_data.zip", "w") as archive:
            archive.writestr("ratings_data.txt", EPINIONS_CONTENT)
    else:
        Path("served/ratings_data.txt.bz2").write_bytes(bz2.compress(EPINIONS_CONTENT))
    assert load_events("epinions", settings, [Role.RATING]).events.ratings.tolist() == [4, 5]


@pytest.mark.parametrize("content", [b"damaged", bz2.compress(b"1 100 4\n")])
def test_the_users_file_is_never_deleted(settings, content):
    path = Path("cache/ratings_data.txt.bz2")
    path.write_bytes(content)
    with pytest.raises(DataError, match=f"{path} is not the epinions data"):
        load_events("epinions", settings)
    assert path.read_bytes() == content


def test_a_file_on_disk_has_priority_and_is_not_filtered(settings):
    Path("dataset").mkdir()
    pd.DataFrame({"user": [1], "item": [2]}).to_csv("dataset/amazon-sports.inter.xz", sep="\t")
    assert len(load_events("amazon-sports", settings).events) == 1


def test_an_unknown_name_gets_a_suggestion():
    with pytest.raises(DataError, match="Did you mean 'ml-100k'"):
        load_events("ml100k", DataSettings())


def test_benchmark_filename_names_the_parts():
    Path("dataset/toy").mkdir(parents=True)
    for part in ("train", "test"):
        Path(f"dataset/toy/toy.{part}.inter").write_text(f"user:token\titem:token\nu\t{part}\n")
    for source in ("toy", "dataset/toy/"):
        loaded = load_events(source, DataSettings(benchmark_filename=["train", "test"]))
        assert (loaded.name, loaded.item_ids[1:]) == ("toy", ["train", "test"])
        assert loaded.file_indices.tolist() == [0, 1]
    with pytest.raises(DataError, match="toy.valid.inter does not exist"):
        load_events("toy", DataSettings(benchmark_filename=["train", "valid", "test"]))
    with pytest.raises(SettingsError, match="needs a test_file"):
        load_events("toy", DataSettings(valid_file="valid.csv"))


def test_the_paper_filter_is_one_pass_in_order():
    rows = [(user, f"common{index}") for user in range(10) for index in range(5)]
    rows += [(user, f"rare{user}-{index}") for user in range(10) for index in range(5)]
    rows += [("inactive", f"common{index}") for index in range(5)]
    # Each of the ten users needed 10 rows at first, and ends with 5.
    assert len(apply_paper_filter(pd.DataFrame(rows, columns=["user_id", "item_id"]))) == 50
