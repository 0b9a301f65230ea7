"""The bodies of requests and responses, with their limits."""

from typing import Annotated, Self

from pydantic import BaseModel, ConfigDict, Field, WithJsonSchema, model_validator
from pydantic.types import GetPydanticSchema
from pydantic_core import core_schema

MAX_BODY_BYTES = 2 << 20
MAX_COUNT = 1000
MAX_HISTORY_LENGTH = 1000
MAX_PAIR_COUNT = 1000
MAX_TIME_LENGTH = 100

_ID_SCHEMA = core_schema.union_schema(
    [core_schema.str_schema(strict=True), core_schema.int_schema(strict=True)],
    custom_error_type="id_type",
    custom_error_message="Input should be a string or an integer",
)
Id = Annotated[
    str | int,
    GetPydanticSchema(lambda source, handler: _ID_SCHEMA),
    WithJsonSchema({"type": ["string", "integer"]}),
]
IdList = Annotated[list[Id], Field(fail_fast=True)]
Time = Annotated[str, Field(max_length=MAX_TIME_LENGTH)] | float


class _Request(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


class ListRequest(_Request):
    count: int = Field(10, ge=1, le=MAX_COUNT, description="The length of the list.")
    allowed: IdList | None = Field(None, description="If given, only these items are listed.")
    excluded: IdList | None = Field(None, description="These items are never listed.")


class RecommendRequest(ListRequest):
    """Either `user_id` or `history`."""

    user_id: Id | None = Field(None, description="An unknown user gets popular items.")
    history: IdList | None = Field(
        None, max_length=MAX_HISTORY_LENGTH, description="A visitor's items, oldest first."
    )
    history_times: list[Time] | None = Field(
        None,
        max_length=MAX_HISTORY_LENGTH,
        fail_fast=True,
        description="The time of each item of history, written as in the training data.",
    )

    @model_validator(mode="after")
    def _validate_subject(self) -> Self:
        if (self.user_id is None) == (self.history is None):
            raise ValueError("give either user_id or history")
        if self.history is None and self.history_times is not None:
            raise ValueError("history_times needs history")
        return self


class SimilarRequest(ListRequest):
    item_id: Id = Field(description="An unknown item gets an empty list.")


class Pair(_Request):
    user_id: Id = Field(description="An unknown user counts as one without rows.")
    item_id: Id = Field(description="An unknown item counts as one without rows.")


class PredictRequest(_Request):
    pairs: list[Pair] = Field(
        max_length=MAX_PAIR_COUNT, fail_fast=True, description="The pairs to score."
    )


class ScoredItem(BaseModel):
    item_id: str = Field(description="The item's id in the training data.")
    score: float = Field(description="Higher is better.")


class RecommendedItem(ScoredItem):
    source: str = Field(description="What ranked it: model, history, features or popular.")


class RecommendResponse(BaseModel):
    items: list[RecommendedItem] = Field(description="Best first.")


class SimilarResponse(BaseModel):
    items: list[ScoredItem] = Field(description="Most similar first.")


class PredictResponse(BaseModel):
    predictions: list[float | None] = Field(
        description="One for each pair; null for a ranking model's unknown item."
    )


class HealthResponse(BaseModel):
    status: str = Field(description="Always ok.")
    task: str = Field(description="ranking or rating.")
    family: str = Field(description="The model's family.")
    user_count: int = Field(description="The number of known users.")
    item_count: int = Field(description="The number of known items.")
    model_time: str = Field(description="When the file of the served model was written.")


class ErrorResponse(BaseModel):
    detail: str = Field(description="The cause.")
