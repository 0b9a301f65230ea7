"""Errors that a user can correct. The command line prints them without a traceback."""

import difflib
import math
from collections.abc import Iterable
from numbers import Real


class RGCFError(ValueError):
    """Base class of every error whose message is written for the user."""


class SettingsError(RGCFError):
    """A setting is unknown, malformed or contradicts another."""


class DataError(RGCFError):
    """The interactions cannot be found, read or split."""


class StorageError(RGCFError):
    """A saved model, journal, database, meta-ranker or output path cannot be used."""


class SearchError(RGCFError):
    """No model could be trained."""


class WorkerError(RGCFError):
    """A worker failed or was lost, so its results are missing."""


def format_suggestion(word: str, known_words: Iterable[str], cutoff: float = 0.6) -> str:
    """Return " Did you mean 'x'?" for the known word closest to `word`.

    The result is empty if no word has a `difflib` similarity of at least `cutoff`.
    """
    by_lower_case = {name.lower(): name for name in known_words}
    matches = difflib.get_close_matches(word.lower(), by_lower_case, n=1, cutoff=cutoff)
    return f" Did you mean '{by_lower_case[matches[0]]}'?" if matches else ""


def validate_choice[T](name: str, value: object, options: Iterable[T]) -> T:
    """Return the element of `options` that equals `value`.

    Raises:
        SettingsError: There is none; the message names the setting `name`.
    """
    options = list(options)
    for option in options:
        if option == value:
            return option
    labels = [str(option) for option in options]
    hint = format_suggestion(str(value), labels)
    raise SettingsError(f"{name} must be one of {', '.join(labels)}, not '{value}'.{hint}")


def validate_number[T: (int, float)](
    name: str, value: object, number_type: type[T], minimum: float
) -> T:
    """Return `value` as `number_type`, if it is such a finite number of at least `minimum`.

    Raises:
        SettingsError: It is not; the message names the setting `name`.
    """
    if isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value):
        number = number_type(value)  # type: ignore[call-overload]
        if number == value and number >= minimum:
            return number  # type: ignore[no-any-return]
    expected = "a whole number" if number_type is int else "a number"
    actual = f"the text '{value}'" if isinstance(value, str) else value
    raise SettingsError(f"{name} must be {expected} of at least {minimum:g}, not {actual}.")
