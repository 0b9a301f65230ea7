"""The FastAPI application: its routes, which answer as the command line does."""

import asyncio
import logging
import os
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from datetime import UTC, datetime
from http import HTTPStatus
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from prometheus_client import CONTENT_TYPE_LATEST
from pydantic_core import to_json

from recbole_rgcf.errors import RGCFError
from recbole_rgcf.serving.http import schemas
from recbole_rgcf.serving.http.batching import Batcher
from recbole_rgcf.serving.http.metrics import Metrics
from recbole_rgcf.serving.http.middleware import (
    GuardMiddleware,
    TimingMiddleware,
    create_error_response,
)
from recbole_rgcf.serving.http.reloading import ModelWatcher
from recbole_rgcf.serving.lists import RankedLists
from recbole_rgcf.serving.ranking import ItemRanker
from recbole_rgcf.serving.recommender import Recommender

log = logging.getLogger(__name__)

_TIMED_PATHS = ("/recommend", "/similar", "/predict", "/health", "/metrics")
_MAX_CACHED_ID_LENGTH = 128
_MAX_PROBLEM_COUNT = 5
_MAX_LOCATION_LENGTH = 100


class _BatchKey(NamedTuple):
    """What the requests of one batch share. `rank_items` is a `rank_*` method of `ItemRanker`."""

    rank_items: Callable[..., RankedLists]
    count: int  # type: ignore[assignment]
    allowed: tuple[object, ...] | None
    excluded: tuple[object, ...] | None
    has_times: bool = False


def _create_batch_key(
    rank_items: Callable[..., RankedLists], body: schemas.ListRequest
) -> _BatchKey:
    allowed = None if body.allowed is None else tuple(body.allowed)
    return _BatchKey(rank_items, body.count, allowed, tuple(body.excluded or ()) or None)


def _rank_batch(model: Recommender, key: _BatchKey, subjects: Sequence[object]) -> list[bytes]:
    """Return the response's body for each of `subjects`: users, histories or items."""
    excluded_mask = model.queries.build_excluded_mask(key.allowed, key.excluded)
    lists = key.rank_items(model.ranker, subjects, key.count, excluded_mask)
    has_source = key.rank_items is not ItemRanker.rank_similar_items
    bodies = []
    for row in range(len(subjects)):
        items, scores = lists.get_list(row)
        sources = lists.list_sources(row)
        entries = [
            {"item_id": model.item_ids[item], "score": score}
            | ({"source": source} if has_source else {})
            for item, score, source in zip(items.tolist(), scores.tolist(), sources, strict=True)
        ]
        bodies.append(to_json({"items": entries}))
    return bodies


def _create_json_response(body: bytes) -> Response:
    return Response(body, media_type="application/json")


async def _report_invalid_request(request: Request, error: Exception) -> Response:
    """Name each invalid field. FastAPI's handler also echoes its value, which may not be JSON."""
    assert isinstance(error, RequestValidationError)
    problems = []
    for problem in error.errors()[:_MAX_PROBLEM_COUNT]:
        location = ".".join(map(str, problem["loc"][1:]))[:_MAX_LOCATION_LENGTH] or "body"
        message = problem["msg"].removeprefix("Value error, ")
        if problem["type"] == "json_invalid":
            location = f"body, character {location}"
        elif isinstance(problem.get("input"), bytes):
            message = "send JSON, with the header 'Content-Type: application/json'"
        problems.append(f"{location}: {message}")
    return create_error_response(HTTPStatus.UNPROCESSABLE_CONTENT, "; ".join(problems))


def create_app(model_path: Path, api_key: bytes) -> FastAPI:
    """Return the application that serves the latest model at `model_path`.

    Args:
        model_path: The model file.
        api_key: The bearer token that requests need; if empty, they must address loopback.

    Raises:
        StorageError: The model cannot be loaded.
    """
    watcher = ModelWatcher(model_path)
    metrics = Metrics()

    def process_batch(key: _BatchKey, subjects: list[object]) -> list[bytes]:
        metrics.batch_size.observe(len(subjects))
        return _rank_batch(watcher.model, key, subjects)

    def count_reload(is_loaded: bool) -> None:
        metrics.model_reloads.labels("success" if is_loaded else "failure").inc()

    @asynccontextmanager
    async def watch_model(app: FastAPI) -> AsyncIterator[None]:
        task = asyncio.create_task(watcher.watch_file(count_reload))
        log.info("Process %d is ready: %r", os.getpid(), watcher.model)
        yield
        task.cancel()

    batcher = Batcher(process_batch)

    async def get_user_list(body: schemas.RecommendRequest) -> bytes:
        """Only a list without filters is cached, since a filter may be of any size."""
        key = _create_batch_key(ItemRanker.rank_for_users, body)
        if (
            key.allowed is not None
            or key.excluded
            or len(str(body.user_id)) > _MAX_CACHED_ID_LENGTH
        ):
            return await batcher.submit(key, body.user_id)
        responses = watcher.responses  # a list of the previous model must not enter a new cache
        cache_key = body.user_id, body.count
        content = responses.get_body(cache_key) or await batcher.submit(key, body.user_id)
        responses.store_body(cache_key, content)
        return content

    app = FastAPI(
        title="recbole-rgcf",
        version=version("recbole-rgcf"),
        lifespan=watch_model,
        redoc_url=None,
        responses={"4XX": {"model": schemas.ErrorResponse}},
        exception_handlers={RequestValidationError: _report_invalid_request},
    )
    app.add_middleware(GuardMiddleware, api_key)
    app.add_middleware(TimingMiddleware, metrics.request_seconds, _TIMED_PATHS)

    @app.post("/recommend", response_model=schemas.RecommendResponse)
    async def recommend_items(body: schemas.RecommendRequest) -> Response:
        """The best items for a known user, or for a visitor's history."""
        if body.history is None:
            return _create_json_response(await get_user_list(body))
        key = _create_batch_key(ItemRanker.rank_for_histories, body)
        try:
            history = watcher.model.create_history(body.history, body.history_times)
        except RGCFError as error:
            return create_error_response(
                HTTPStatus.UNPROCESSABLE_CONTENT, f"history_times: {error}"
            )
        key = key._replace(has_times=history.times is not None)
        return _create_json_response(await batcher.submit(key, history))

    @app.post("/similar", response_model=schemas.SimilarResponse)
    async def find_similar_items(body: schemas.SimilarRequest) -> Response:
        """The items that are most similar to one item."""
        key = _create_batch_key(ItemRanker.rank_similar_items, body)
        return _create_json_response(await batcher.submit(key, body.item_id))

    @app.post("/predict", response_model=schemas.PredictResponse)
    async def predict_pairs(body: schemas.PredictRequest) -> Response:
        """The rating of each pair, or for a ranking model its score."""
        users = [pair.user_id for pair in body.pairs]
        predictions = watcher.model.predict(users, [pair.item_id for pair in body.pairs])
        content = {"predictions": predictions.tolist()}
        return _create_json_response(to_json(content, inf_nan_mode="null"))

    @app.get("/health")
    async def get_health() -> schemas.HealthResponse:
        """The model that this worker serves."""
        model = watcher.model
        return schemas.HealthResponse(
            status="ok",
            task=model.task,
            family=str(model.candidate["family"]),
            user_count=len(model.user_ids) - 1,
            item_count=len(model.item_ids) - 1,
            model_time=datetime.fromtimestamp(watcher.model_time, UTC).isoformat(),
        )

    @app.get("/metrics", response_class=Response)
    async def get_metrics() -> Response:
        """Prometheus metrics, summed over the workers."""
        return Response(metrics.render_text(), media_type=CONTENT_TYPE_LATEST)

    if api_key:  # the middleware checks it before the body is read; this lets /docs send it
        document = app.openapi()
        document["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
        document["security"] = [{"key": []}]
    return app
