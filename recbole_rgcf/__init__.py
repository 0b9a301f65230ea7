"""Automatic choice of a collaborative-filtering model, as a RecBole plugin.

Importing the package calls `register`, which adds `model: RGCF` to RecBole and patches RecBole for
current libraries. The other public names load on first use.
"""

from recbole_rgcf.errors import RGCFError
from recbole_rgcf.integrations.recbole.registration import register
lazy from recbole_rgcf.api import compare, features, retrieve, suggest
lazy from recbole_rgcf.integrations.recbole.dataset import MetaFeatureMixin, RGCFDataset
lazy from recbole_rgcf.integrations.recbole.model import RGCF
lazy from recbole_rgcf.serving.recommender import Recommender, load
lazy from recbole_rgcf.tuning.result import Result

__version__ = "0.1.0"
__all__ = [
    "RGCF",
    "MetaFeatureMixin",
    "RGCFDataset",
    "RGCFError",
    "Recommender",
    "Result",
    "compare",
    "features",
    "load",
    "register",
    "retrieve",
    "suggest",
]

register()
