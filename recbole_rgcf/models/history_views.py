"""Views of a history: weights on a user's items, which every family can score without a refit."""

from collections.abc import Iterable, Mapping

from torch import Tensor

RECENCY_VIEWS = ("uniform", "harmonic", "exponential", "frequency")
"""1; 1 / (2 + later events); 0.6^later baskets; the sum over repeats of 1 / (2 + later baskets)."""

_BASKET_DECAY = 0.6
_MAX_BASKET_AGE = 60  # keeps the weights far from denormal floats


def list_attribute_views(attributes: Iterable[str]) -> list[str]:
    """Return the views that weigh items by their rating, their quantity or one event type."""
    return [name for name in attributes if name.split()[0] in ("rating", "quantity", "type")]


def compute_view_weights(view: str, attributes: Mapping[str, Tensor]) -> Tensor | float:
    """Return a factor for each entry of a history that has `attributes`.

    `view` is one of `RECENCY_VIEWS`, or the name of an attribute; an absent one gives 0.
    """
    match view:
        case "uniform":
            return 1.0
        case "harmonic":
            return 1 / (2 + attributes["position"])
        case "exponential":
            return _BASKET_DECAY ** attributes["later baskets"].clamp(max=_MAX_BASKET_AGE)
        case "frequency":
            return attributes["frequency"]
    return attributes[view] * (2 + attributes["position"]).rsqrt() if view in attributes else 0.0
