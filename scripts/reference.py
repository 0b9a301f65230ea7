"""Write docs/reference.md from the code's docstrings and schemas: `make reference`."""

import inspect
from annotationlib import Format
from collections.abc import Callable, Collection, Iterator
from dataclasses import fields
from pathlib import Path

import docstring_parser
from docstring_parser import DocstringStyle

import recbole_rgcf
from recbole_rgcf import api
from recbole_rgcf.cli.flags import FLAGS, MODES
from recbole_rgcf.config import SECTIONS
from recbole_rgcf.metalearning.meta_training import MetaTrainingConfig
from recbole_rgcf.models.base import ModelConfig
from recbole_rgcf.models.feature_config import FeatureModelConfig
from recbole_rgcf.models.registry import FAMILIES, get_hyperparameter_keys
from recbole_rgcf.serving.http.app import create_app
from recbole_rgcf.tuning.result import ComparisonRow, ModelScores
from scripts.markdown import format_choices, format_table, format_value
from scripts.schemas import Schema, iterate_field_rows

ROOT = Path(__file__).parents[1]
REFERENCE_PATH = ROOT / "docs" / "reference.md"
_MODEL_PATH = ROOT / "tests" / "stored" / "1" / "ranking.safetensors"  # the routes need any model

_PUBLIC_MEMBERS = {
    "Recommender": "task candidate user_ids item_ids recommend stream recommend_for_items "
    "similar_items stream_similar_items explain predict update get_titles save",
    "Result": "model valid test verdict baseline_name gain winner single blend baseline_scores "
    "baselines comparison config dataset task metric split split_description sizes features trials "
    "skipped is_refitted interrupted time_budget seconds output item_groups to_record",
    "ModelScores": "candidate valid test intervals",
    "ComparisonRow": "name model parameters test spread spreads interval seed_count seconds note",
    "MetaFeatureMixin": "meta_features to_pyg",
}
"""The members that users may rely on. The others are for the package's own use."""

_INTRODUCTION = """\
<!-- `make reference` generates this page. Edit the docstrings in the code. -->

# Reference

[Modes and flags](#modes-and-flags), [settings](#settings), [model families](#model-families),
[Python API](#python-api) and [HTTP routes](#http-routes). The [glossary](glossary.md) defines the
terms."""
_SETTINGS_NOTE = """\
A setting is `--key=value` on the command line, `key: value` in a file of `--config_files`, or a
keyword in Python. On the command line a value is read as yaml, and `--eval_args.mode=full` sets one
entry of a mapping."""
_FAMILIES_NOTE = """\
`family` and each hyperparameter are settings too. Setting one holds it fixed, and the search
chooses the others among their options; the default applies to whatever it does not choose. A number
need not be one of the options. [The search space](space.md) says when each family is searched. A
*degree* is a user's number of items, or an item's number of users."""
_ROUTES_NOTE = """\
`--mode=serve` answers these routes in JSON, and describes them at `/openapi.json` and `/docs`.
[Serving](serving.md#serve) covers access and errors."""


def _parse_docstring(owner: object) -> docstring_parser.Docstring:
    return docstring_parser.parse(inspect.getdoc(owner) or "", DocstringStyle.GOOGLE)


def _get_summary(owner: object) -> str:
    """Return the first paragraph of the docstring; later ones are for a class's maintainers."""
    return (inspect.getdoc(owner) or "").partition("\n\n")[0]


def _read_attribute_descriptions(owner: type) -> dict[str, str]:
    """Read "Attributes:" sections and attribute docstrings; a subclass's description wins."""
    return {
        parameter.arg_name: parameter.description
        for base in reversed(owner.__mro__)
        if base.__module__.startswith("recbole_rgcf")
        for parameter in docstring_parser.parse_from_object(base, DocstringStyle.GOOGLE).params
    }


def _iterate_mode_blocks() -> Iterator[str]:
    yield "## Modes and flags"
    yield format_table(["`--mode`", "Action"], ([f"`{m}`", text] for m, text in MODES.items()))
    rows = []
    for name, flag in FLAGS.items():
        modes = "all" if len(flag.modes) == len(MODES) else ", ".join(flag.modes)
        rows.append([f"`--{name}`", modes, flag.description])
    yield format_table(["Flag", "Modes", "Description"], rows)


def _iterate_setting_blocks() -> Iterator[str]:
    yield from ("## Settings", _SETTINGS_NOTE)
    for section in SECTIONS:
        schema = section.model_json_schema()
        yield from (f"### {section.__name__.removesuffix('Settings')}", _get_summary(section))
        rows = iterate_field_rows(schema, schema.get("$defs", {}))
        yield format_table(["Key", "Type", "Default", "Description"], rows)
    yield from ("### Meta-training", "For `--mode=meta-train` and `--mode=meta-eval`.")
    descriptions = _read_attribute_descriptions(MetaTrainingConfig)
    rows = (
        [f"`{field.name}`", format_value(field.default), descriptions[field.name]]
        for field in fields(MetaTrainingConfig)
    )
    yield format_table(["Key", "Default", "Description"], rows)


def _format_hyperparameters(config_class: type[ModelConfig], names: Collection[str]) -> str:
    descriptions = _read_attribute_descriptions(config_class)
    rows = (
        [
            f"`{field.name}`",
            format_choices(field.metadata.get("options", ())),
            format_value(field.default),
            descriptions[field.name],
        ]
        for field in fields(config_class)
        if field.name in names
    )
    return format_table(["Hyperparameter", "Options", "Default", "Description"], rows)


def _iterate_family_blocks() -> Iterator[str]:
    shared_names = [field.name for field in fields(FeatureModelConfig)]
    yield from ("## Model families", _FAMILIES_NOTE)
    yield "Every family takes the first of these, and the others where its entry says so:"
    yield _format_hyperparameters(FeatureModelConfig, shared_names)
    for family, config_class in sorted(FAMILIES.items()):
        names = {field.name for field in fields(config_class)} & get_hyperparameter_keys()
        facts = [f"Task: {', '.join(config_class.tasks)}."]
        facts += ["It needs a temporal split."] * config_class.needs_time
        facts += ["It needs `item_features`."] * config_class.needs_item_features
        if inherited_names := [name for name in shared_names[1:] if name in names]:
            facts.append(f"It also takes {format_choices(inherited_names)}.")
        yield from (f"### `{family}`", _get_summary(config_class), " ".join(facts))
        if own_names := names.difference(shared_names):
            yield _format_hyperparameters(config_class, own_names)


def _format_signature(function: Callable[..., object]) -> str:
    parameters = [
        parameter.replace(annotation=inspect.Parameter.empty)
        for parameter in inspect.signature(
            function, annotation_format=Format.STRING
        ).parameters.values()
        if parameter.name != "self"
    ]
    return f"    {function.__name__}{inspect.Signature(parameters)}"


def _iterate_function_blocks(heading: str, function: Callable[..., object]) -> Iterator[str]:
    docstring = _parse_docstring(function)
    yield from (heading, _format_signature(function), docstring.description.strip())
    if docstring.params:
        rows = ([f"`{each.arg_name}`", each.description] for each in docstring.params)
        yield format_table(["Argument", "Description"], rows)
    if docstring.returns:
        yield f"**Returns:** {docstring.returns.description}"
    for error in docstring.raises:
        yield f"**Raises `{error.type_name}`:** {error.description}"


def _iterate_class_blocks(owner: type) -> Iterator[str]:
    yield from (f"### `{owner.__name__}`", _get_summary(owner))
    names = _PUBLIC_MEMBERS.get(owner.__name__, "").split()
    methods = [vars(owner)[name] for name in names if inspect.isfunction(vars(owner).get(name))]
    descriptions = _read_attribute_descriptions(owner) | {
        name: _get_summary(member)
        for name, member in vars(owner).items()
        if isinstance(member, property)
    }
    if attribute_names := [name for name in names if vars(owner).get(name) not in methods]:
        rows = ([f"`{name}`", descriptions[name]] for name in attribute_names)
        yield format_table(["Attribute", "Description"], rows)
    for method in methods:
        yield from _iterate_function_blocks(f"#### `{method.__qualname__}`", method)


def _iterate_api_blocks() -> Iterator[str]:
    yield from ("## Python API", inspect.getdoc(api))
    exports = [getattr(recbole_rgcf, name) for name in recbole_rgcf.__all__]
    for function in filter(inspect.isfunction, exports):
        yield from _iterate_function_blocks(f"### `{function.__name__}`", function)
    classes = {each.__name__: each for each in (*exports, ModelScores, ComparisonRow)}
    for name in dict.fromkeys([*_PUBLIC_MEMBERS, *classes]):
        if inspect.isclass(classes[name]):
            yield from _iterate_class_blocks(classes[name])


def _get_json_schema(message: Schema) -> Schema:
    return message.get("content", {}).get("application/json", {}).get("schema", {})


def _iterate_route_blocks() -> Iterator[str]:
    yield from ("## HTTP routes", _ROUTES_NOTE)
    document = create_app(_MODEL_PATH, api_key=b"").openapi()
    definitions = document["components"]["schemas"]
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            yield from (f"### `{method.upper()} {path}`", operation["description"])
            if schema := _get_json_schema(operation.get("requestBody", {})):
                rows = iterate_field_rows(schema, definitions)
                yield format_table(["Request field", "Type", "Default", "Description"], rows)
            if schema := _get_json_schema(operation["responses"]["200"]):
                rows = iterate_field_rows(schema, definitions)
                rows = ([name, type_name, text] for name, type_name, _, text in rows)
                yield format_table(["Response field", "Type", "Description"], rows)


def render_reference() -> str:
    """Return the page's Markdown.

    Raises:
        KeyError: The setting, hyperparameter or attribute of that name has no description.
    """
    blocks = [
        _INTRODUCTION,
        *_iterate_mode_blocks(),
        *_iterate_setting_blocks(),
        *_iterate_family_blocks(),
        *_iterate_api_blocks(),
        *_iterate_route_blocks(),
    ]
    return "\n\n".join(blocks) + "\n"


if __name__ == "__main__":
    REFERENCE_PATH.write_text(render_reference(), encoding="utf-8")
