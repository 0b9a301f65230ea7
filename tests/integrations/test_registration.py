"""What importing the package changes, and which classes RecBole's look-ups return."""

import os
import pickle
import subprocess
import sys
from importlib import import_module
from pathlib import Path
from textwrap import dedent

import pytest
import torch
from recbole.config import Config
from recbole.data import create_dataset, data_preparation
from recbole.data.dataset import Dataset
from recbole.model.general_recommender import BPR
from recbole.quick_start import run_recbole
from recbole.trainer import Trainer
from recbole.utils import ModelType, get_model, get_trainer

import recbole_rgcf
from recbole_rgcf.errors import SettingsError
from recbole_rgcf.integrations.recbole import registration
lazy from recbole_rgcf.integrations.recbole.trainer import RGCFTrainer


def run_python(code):
    """Run `code` in a new interpreter, without the variables that this process's imports set."""
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("KMP_", "TORCHINDUCTOR_"))
    }
    command = [sys.executable, "-c", dedent(code)]
    process = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr


def test_import_loads_no_large_library():
    run_python("""
        import sys, recbole_rgcf
        assert not {"torch", "recbole", "numpy", "pandas", "pydantic"} & set(sys.modules)
    """)


def test_register_after_lazy_import_is_idempotent_and_changes_no_environment_variable():
    run_python("""
        import os, sys
        lazy import recbole_rgcf
        previous_names = set(os.environ)
        recbole_rgcf.register()
        finders = list(sys.meta_path)
        recbole_rgcf.register()
        assert sys.meta_path == finders

        from recbole.quick_start import run_recbole
        from recbole.utils import get_model
        get_model("BPR")
        assert not {"sklearn", "ray", "tensorboard"} & set(sys.modules)

        from recbole.evaluator.metrics import sk_auc
        sk_auc([0, 1], [0, 1])
        for name in recbole_rgcf.__all__:
            getattr(recbole_rgcf, name)
        assert set(os.environ) == previous_names, set(os.environ) - previous_names
    """)


def test_host_programs_own_import_keeps_its_environment_variables():
    run_python("""
        import os, recbole_rgcf, threadpoolctl
        assert "KMP_DUPLICATE_LIB_OK" in os.environ
    """)


def test_recbole_may_be_imported_first():
    run_python("""
        from recbole.config import Config
        from recbole.data import create_dataset
        from recbole.utils import ModelType, get_trainer
        import recbole.trainer
        try:
            import recbole.quick_start
        except ImportError:  # Ray is not installed
            pass

        import recbole_rgcf
        from recbole.quick_start import run_recbole
        config = Config("RGCF", "ml-100k")
        assert config["topk"] == [20]
        assert type(create_dataset(config)) is recbole_rgcf.RGCFDataset
        assert get_trainer(ModelType.GENERAL, "RGCF") is recbole.trainer.RGCFTrainer
    """)


def test_pyg_layers_run_and_torch_is_unchanged():
    had_script = hasattr(torch.jit, "script")
    layers = import_module("torch_geometric.nn")
    assert hasattr(torch.jit, "script") == had_script
    inputs = torch.rand(2, 3)
    edges = torch.tensor([[0, 1], [1, 0]])
    assert len(layers.TopKPooling(3, ratio=0.5)(inputs, edges)[0]) == 1
    gcn = layers.GCNConv(3, 4)
    torch.testing.assert_close(gcn(inputs, edges), gcn.lin(inputs).mean(0).expand(2, 4))
    gat = layers.GATConv(3, 4, add_self_loops=False)
    torch.testing.assert_close(gat(inputs, edges), gat.lin(inputs).flip(0))


def test_lookups_return_the_plugins_classes(recbole_settings):
    assert get_model("RGCF") is recbole_rgcf.RGCF
    assert get_trainer(ModelType.GENERAL, "RGCF") is RGCFTrainer
    assert get_trainer(ModelType.GENERAL, "BPR") is Trainer
    for name, expected in ("RGCF", recbole_rgcf.RGCFDataset), ("BPR", Dataset):
        assert type(create_dataset(Config(name, config_dict=recbole_settings))) is expected


def test_version_1_pickle_finds_the_model_class():
    assert pickle.loads(b"crecbole_rgcf.search.plugin\nRGCF\n.") is recbole_rgcf.RGCF


def test_subclass_gets_the_plugins_defaults_and_dataset(recbole_settings):
    config = Config(type("Subclass", (recbole_rgcf.RGCF,), {}), config_dict=recbole_settings)
    assert config["topk"] == [20]
    assert type(create_dataset(config)) is recbole_rgcf.RGCFDataset


def test_rating_task_is_refused_only_for_recboles_own_models(recbole_settings):
    settings = recbole_settings | {"task": "rating"}
    with pytest.raises(SettingsError, match="BPR does not predict ratings"):
        Config("BPR", config_dict=settings)
    for module_name in (__name__, "recbole.model.general_recommender.copied"):
        model_class = type("UserModel", (BPR,), {"__module__": module_name})
        assert Config(model_class, config_dict=settings)["task"] == "rating"


def test_users_class_named_rgcf_is_not_replaced(recbole_settings, monkeypatch):
    monkeypatch.setattr(registration, "_has_name_conflict", False)
    instances = []

    class RGCF(BPR):
        def __init__(self, config, dataset):
            super().__init__(config, dataset)
            instances.append((self, config, dataset))

    settings = recbole_settings | {"embedding_size": 4, "epochs": 1, "task": "rating"}
    run_recbole(RGCF, config_dict=settings, saved=False)
    ((model, config, dataset),) = instances
    assert config["topk"] == [10]
    assert type(dataset) is Dataset
    create_trainer = get_trainer(config["MODEL_TYPE"], "RGCF")
    assert type(create_trainer(config, model)) is Trainer

    config = Config("RGCF", config_dict=recbole_settings | {"epochs": 1})
    train_data, _, _ = data_preparation(config, create_dataset(config))
    model = recbole_rgcf.RGCF(config, train_data.dataset)
    assert type(create_trainer(config, model)) is RGCFTrainer


def test_users_rgcf_file_inside_recbole_is_not_replaced():
    # A stand-in for the package; the working directory comes first in the child's sys.path.
    directory = Path("recbole/model/general_recommender")
    directory.mkdir(parents=True)
    Path("recbole/__init__.py").touch()
    (directory / "rgcf.py").write_text("RGCF = 'own'")
    run_python("""
        import recbole_rgcf
        from recbole.model.general_recommender.rgcf import RGCF
        assert RGCF == "own"
    """)


@pytest.fixture
def cache_settings(recbole_settings, frame):
    frame[:2000].to_csv("train.csv", index=False)
    frame[2000:2500].to_csv("valid.csv", index=False)
    frame[2500:].to_csv("test.csv", index=False)
    files = {"data_file": "train.csv", "valid_file": "valid.csv", "test_file": "test.csv"}
    # RecBole evaluates strings in config_dict, so the paths must not be valid expressions.
    files = {key: str(Path(name).resolve()) for key, name in files.items()}
    return recbole_settings | files | {"save_dataset": True, "save_dataloaders": True}


def count_rows(settings):
    """Return the row counts of the dataset, and of the training, validation and test loaders."""
    config = Config("RGCF", config_dict=dict(settings))
    dataset = create_dataset(config)
    return [len(dataset), *(len(loader.dataset) for loader in data_preparation(config, dataset))]


def get_cache_times():
    return {path.name: path.stat().st_mtime_ns for path in Path("saved").glob("*.pth")}


def test_caches_are_reused_for_unchanged_data(cache_settings):
    assert count_rows(cache_settings) == [3000, 2000, 500, 500]
    cache_times = get_cache_times()
    assert len(cache_times) == 2
    assert count_rows(cache_settings | {"stopping_step": 3}) == [3000, 2000, 500, 500]
    assert get_cache_times() == cache_times


@pytest.mark.parametrize("is_same_path", [False, True])
@pytest.mark.parametrize(("key", "index"), [("data_file", 1), ("valid_file", 2), ("test_file", 3)])
def test_caches_follow_the_files(cache_settings, key, index, is_same_path):
    expected = count_rows(cache_settings)
    lines = Path(cache_settings[key]).read_text().splitlines(keepends=True)
    path = Path(cache_settings[key] if is_same_path else "other.csv").resolve()
    path.write_text("".join(lines[:-100]))
    expected[0] -= 100
    expected[index] -= 100
    assert count_rows(cache_settings | {key: str(path)}) == expected


def test_caches_follow_a_dataset_directory_and_the_plugins_settings(recbole_settings):
    settings = recbole_settings | {"save_dataset": True, "save_dataloaders": True}
    assert count_rows(settings)[0] == 3000
    path = Path("dataset/toy/toy.inter")
    path.write_text("".join(path.read_text().splitlines(keepends=True)[:-100]))
    assert count_rows(settings)[0] == 2900
    cache_times = get_cache_times()
    count_rows(settings | {"encoding": "latin-1"})
    assert not get_cache_times().items() & cache_times.items()


def test_caches_follow_a_file_that_is_found_by_the_datasets_name(recbole_settings, frame):
    settings = recbole_settings | {"dataset": "shop", "save_dataset": True}
    for row_count in (3000, 2900):
        frame[:row_count].to_csv("dataset/shop.csv", index=False)
        assert count_rows(settings)[0] == row_count
