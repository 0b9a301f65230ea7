import io
from pathlib import Path

import pandas as pd
import pytest
import torch

import recbole_rgcf
from recbole_rgcf.runtime import limit_threads
from recbole_rgcf.serving.recommender import Recommender

PREDICT_FLAGS = "--mode=predict", "--saved=run", "--pairs=pairs.csv"


@pytest.fixture(autouse=True)
def model(rating_result):
    rating_result.model.save("run")
    Path("pairs.csv").write_text("item_id,user_id\ni2,u9\ni1,new\ni2,u9\n,u1\n")
    return rating_result.model


def read_output(text):
    return pd.read_csv(io.StringIO(text), dtype={"user_id": "str", "item_id": "str"})


def test_recommend_writes_the_models_lists(run_cli, model):
    _, output, _ = run_cli("--mode=recommend", "--saved=run", "--users=u1,007", "--count=2")
    expected = model.recommend(["u1", "007"], count=2)
    pd.testing.assert_frame_equal(read_output(output), expected, check_dtype=False)


def test_recommend_reads_users_and_filters_from_tables(run_cli, model):
    allowed = model.item_ids[1:30]
    Path("users.csv").write_text("name,user_id\nx,u7\ny,u2\n")
    Path("stock.csv").write_text("\n".join(["item_id", *allowed]))
    Path("sold.csv").write_text("\n".join(["item_id", *allowed[:20]]))
    flags = "--users_file=users.csv", "--allowed=stock.csv", "--excluded=sold.csv"
    actual = read_output(run_cli("--mode=recommend", "--saved=run", *flags)[1])
    expected = model.recommend(["u7", "u2"], allowed=allowed[20:])
    pd.testing.assert_frame_equal(actual, expected, check_dtype=False)


def test_workers_write_the_same_lists_in_order(run_cli):
    Path("sold.csv").write_text("item_id\ni1\ni2\n")
    flags = "--mode=recommend", "--saved=run", "--excluded=sold.csv"
    actual = read_output(run_cli(*flags, "--workers=2")[1])
    expected = read_output(run_cli(*flags)[1])
    assert (actual.pop("item_id") == expected.pop("item_id")).mean() > 0.98  # rounding breaks ties
    pd.testing.assert_frame_equal(actual, expected, atol=1e-5)


def test_filter_table_without_rows_lists_no_item(run_cli, model):
    Path("none.csv").write_text("item_id\n")
    flags = "--mode=recommend", "--saved=run", "--users=u1"
    assert run_cli(*flags, "--allowed=none.csv")[1] == "user_id,item_id,rank,score,source\n"
    assert run_cli(*flags, "--excluded=none.csv")[1] == run_cli(*flags)[1]


def test_history_is_explained(run_cli, ranking_result):
    ranking_result.model.save("ranking")
    flags = "--saved=ranking", "--history=i1,i2", "--explain=true"
    expected = ranking_result.model.recommend_for_items(["i1", "i2"], explain=True)
    actual = read_output(run_cli("--mode=recommend", *flags)[1]).fillna("")
    pd.testing.assert_frame_equal(actual, expected, check_dtype=False)


def test_similar_writes_the_models_lists(run_cli, model):
    _, output, errors = run_cli("--mode=similar", "--saved=run", "--items=i1,new", "--count=3")
    expected = model.similar_items("i1", 3)
    pd.testing.assert_frame_equal(read_output(output), expected, check_dtype=False)
    assert "1 items are unknown" in errors


def test_update_writes_a_new_model_and_leaves_runs_unchanged(run_cli):
    Path("day.csv").write_text("who;item_id;rating\nnew;i1;5\nnew;novel;4\n")
    content = Path("run/model.safetensors").read_bytes()
    flags = "--mode=update", "--saved=run", "--dataset=day.csv", "--USER_ID_FIELD=who"
    exit_code, _, errors = run_cli(*flags, "--output=next")
    assert exit_code == 0 and "Added 2 rows, 1 users and 1 items." in errors
    assert recbole_rgcf.load("next").recommend("new", 1)["source"].tolist() == ["model"]
    assert Path("run/model.safetensors").read_bytes() == content
    Path("next/run.json").write_text("{}")
    assert "holds a run" in run_cli(*flags, "--output=next")[2]


def test_predict_keeps_the_order_of_the_input(run_cli, model):
    table = read_output(run_cli(*PREDICT_FLAGS)[1])
    assert list(table) == ["user_id", "item_id", "prediction"]
    expected = model.predict(["u9", "new", "u9", "u1"], ["i2", "i1", "i2", ""])
    assert table["prediction"].tolist() == pytest.approx(expected)


def test_predict_decodes_an_escaped_separator(run_cli):
    Path("pairs.csv").write_text("user_id\titem_id\nu1,a\ti2\n")
    _, output, _ = run_cli(*PREDICT_FLAGS, r"--field_separator=\t")
    assert read_output(output)["user_id"].tolist() == ["u1,a"]


def test_predict_escapes_formulas_and_keeps_numbers(run_cli):
    Path("pairs.csv").write_text("user_id,item_id\n+1+1,i1\n-2+3,i1\n=A1,i1\n-5,i1\n")
    user_ids = read_output(run_cli(*PREDICT_FLAGS)[1])["user_id"].tolist()
    assert user_ids == ["'+1+1", "'-2+3", "'=A1", "-5"]


def test_recommend_keeps_the_thread_limit(run_cli, monkeypatch):
    thread_counts = []

    def generate_table(self, *arguments, **options):
        thread_counts.append(torch.get_num_threads())
        yield pd.DataFrame({"user_id": []})

    monkeypatch.setattr(Recommender, "stream", generate_table)
    with limit_threads(2):
        assert run_cli("--mode=recommend", "--saved=run", "--threads=1")[0] == 0
    assert thread_counts == [1]


@pytest.mark.parametrize(
    ("flags", "path"),
    [
        (PREDICT_FLAGS, "pairs.csv"),
        (("--mode=recommend", "--saved=run"), "run/model.safetensors"),
        (("--mode=similar", "--saved=run", "--excluded=pairs.csv"), "pairs.csv"),
    ],
)
def test_output_never_overwrites_an_input(run_cli, flags, path):
    expected = Path(path).read_bytes()
    exit_code, _, errors = run_cli(*flags, f"--output={path}")
    assert exit_code == 2 and path in errors and Path(path).read_bytes() == expected


def test_damaged_model_gives_one_line(run_cli):
    path = Path("run/model.safetensors")
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)
    exit_code, output, errors = run_cli("--mode=recommend", "--saved=run")
    assert (exit_code, output) == (2, "") and "checksum" in errors


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--mode=recommend", "needs --saved"),
        ("--mode=predict --saved=run", "needs --pairs"),
        ("--mode=update --saved=run --dataset=pairs.csv", "needs --output"),
        ("--mode=update --saved=run --dataset=pairs.csv --output=run/.", "never changes"),
        ("--mode=update --saved=run --dataset=pairs.csv --output=pairs.csv", "must be a directory"),
        ("--mode=update --saved=run --dataset=pairs.csv --output=new", "rating"),
        ("--mode=update --saved=run --dataset=pairs.csv --output=new --top=1", "takes no --top"),
        ("--mode=recommend --saved=run --users=u1 --history=i1", "only one of"),
        ("--mode=recommend --saved=run --explain=yes", "true or false"),
        ("--mode=recommend --saved=run --explain=true", "A rating model"),
        ("--mode=recommend --saved=run --allowed=missing.csv", "missing.csv"),
        ("--mode=recommend --saved=missing", "no saved model"),
        ("--mode=recommend --saved=run --cuont=3", "Did you mean 'count'"),
    ],
)
def test_invalid_flag_gives_one_line(run_cli, flags, message):
    exit_code, output, errors = run_cli(*flags.split())
    assert (exit_code, output) == (2, "") and message in errors and errors.count("\n") == 1
