"""JSON schemas as table rows. pydantic gives one for the settings and for each HTTP body."""

from collections.abc import Iterator, Mapping

from scripts.markdown import format_choices, format_value

type Schema = dict[str, object]

_BOUND_LABELS = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤", "exclusiveMaximum": "<"}


def _resolve_reference(schema: Schema, definitions: Mapping[str, Schema]) -> Schema:
    return definitions[schema["$ref"].rpartition("/")[2]] if "$ref" in schema else schema


def _format_type(schema: Schema) -> str:
    if "anyOf" in schema:
        options = (option for option in schema["anyOf"] if option.get("type") != "null")
        return " or ".join(map(_format_type, options))
    if "enum" in schema:
        return format_choices(schema["enum"])
    # Only the feature tables have no type, since they may be frames.
    match schema.get("type", "object" if "$ref" in schema else "table"):
        case "array":
            limit = f", at most {schema['maxItems']:,}" if "maxItems" in schema else ""
            return f"list[{_format_type(schema['items'])}]{limit}"
        case "object":
            return "mapping"
        case list(names):
            return " or ".join(names)
        case name:
            bounds = [f"{text} {schema[k]:.0f}" for k, text in _BOUND_LABELS.items() if k in schema]
            return f"{name} {', '.join(bounds)}".strip()


def iterate_field_rows(
    schema: Schema, definitions: Mapping[str, Schema], prefix: str = ""
) -> Iterator[list[str]]:
    """Yield [name, type, default, description] for each field of `schema`, nested ones included.

    Args:
        schema: Of an object, or a reference to one.
        definitions: The schemas that references name.
        prefix: The path of the enclosing field.

    Raises:
        KeyError: The field of that name has no description.
    """
    schema = _resolve_reference(schema, definitions)
    for name, field in schema.get("properties", {}).items():
        if "description" not in field:
            raise KeyError(prefix + name)
        is_required = name in schema.get("required", ())
        default = "required" if is_required else format_value(field.get("default"))
        yield [f"`{prefix}{name}`", _format_type(field), default, field["description"]]
        separator = "[]." if "items" in field else "."
        yield from iterate_field_rows(
            field.get("items", field), definitions, prefix + name + separator
        )
