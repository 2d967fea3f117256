"""The server's routes and middleware."""

import asyncio
import json
from collections.abc import Awaitable, Callable
from dataclasses import asdict, dataclass, replace
from typing import Annotated, Any, Literal

import pandas as pd
from fastapi import APIRouter, Depends, FastAPI, File, Form, Query, Request, UploadFile
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, JSONResponse, Response
from fastapi.security import HTTPBearer
from fastapi_offline import FastAPIOffline
from pydantic import BaseModel, ConfigDict, Field
from starlette.middleware.body_limit import RequestBodyLimitMiddleware

from foldline.formats.io.locations import InMemoryFile
from foldline.jobs.predict.results import Predictions
from foldline.jobs.predict.writers import format_predictions, resolve_format
from foldline.platform.reports.pages import PREDICTION_SCRIPTS, render_page
from foldline.platform.reports.predictions import build_prediction_view
from foldline.platform.server.access import AccessPolicy
from foldline.platform.server.service import PredictionService
from foldline.schemas.errors import FoldlineError, InputError, NotFoundError
from foldline.schemas.options.predict import PredictOptions
from foldline.schemas.version import VERSION

ResponseFormat = Literal["json", "jsonl", "tsv", "csv", "fasta", "ss8", "ss2", "gff3"]

_SECURITY_HEADERS = {"X-Content-Type-Options": "nosniff", "X-Frame-Options": "DENY"}
_EXAMPLE = ">ubiquitin\nMQIFVKTLTGKTITLEVEPSDTIENVKAKIQDKEGIPPDQQRLIFAGKQLEDGRTLSDYNIQKESTLHLVLRLRGG\n"
_MODEL_HELP = "One of `/api/models`. Default: the first."


def _declare_query(option_name: str) -> Any:
    return Query(description=PredictOptions.get_declarations()[option_name].help)


@dataclass
class InputParameters:
    """The options of ``predict`` that control how sequences are read. None of them can name a file."""

    id_column: Annotated[str | None, _declare_query("id_column")] = None
    sequence_column: Annotated[str | None, _declare_query("sequence_column")] = None
    molecule: Annotated[Literal["auto", "protein"], _declare_query("molecule")] = "auto"
    wild_type: Annotated[
        str | None, Query(pattern="^[A-Za-z]+$", description="The sequence to which variants such as A24G refer.")
    ] = None


class PredictionRequest(BaseModel):
    """Give either `fasta` or `sequences`."""

    # A length limit also makes pydantic refuse half a surrogate pair, which JSON allows and UTF-8 does not.
    model_config = ConfigDict(
        extra="forbid", str_max_length=2**31, json_schema_extra={"examples": [{"fasta": _EXAMPLE}]}
    )

    fasta: str | None = Field(None, description="FASTA, bare sequences, or any text that `foldline predict` reads.")
    sequences: dict[str, str] | None = Field(None, description="Sequences by id. A repeated id gives a row each time.")
    model: str | None = Field(None, description=_MODEL_HELP)


class PredictionResponse(BaseModel):
    model: str = Field(description="The model's name and version.")
    predictions: list[dict[str, Any]] = Field(
        description="A row for each record, in order, as from `foldline predict`."
    )


class ModelListing(BaseModel):
    models: list[str]
    max_residues: int = Field(description="In one request.")


class ErrorResponse(BaseModel):
    detail: str


_RESPONSES: dict[int | str, dict[str, Any]] = {
    200: {"model": PredictionResponse, "description": "The predictions, as JSON or in the chosen `format`."},
    400: {"model": ErrorResponse, "description": "The sequences are invalid; `detail` names the record and the cause."},
    404: {"model": ErrorResponse, "description": "The server does not offer that model."},
    413: {"model": ErrorResponse, "description": "The request is too large."},
    422: {"model": ErrorResponse, "description": "The request does not match this description."},
    503: {"model": ErrorResponse, "description": "The queue is full; wait for `Retry-After` seconds."},
}

InputQuery = Annotated[InputParameters, Depends()]
ModelField = Annotated[str, Form(description=_MODEL_HELP, examples=[""])]
ProbabilitiesQuery = Annotated[bool, _declare_query("probabilities")]


def create_app(service: PredictionService, access: AccessPolicy) -> FastAPI:
    """Return the application that answers the requests which ``access`` allows with ``service``."""
    app = FastAPIOffline(
        title="foldline",
        summary="Predict a protein's structural class, fold, domains and secondary structure.",
        version=VERSION,
        redoc_url=None,
        swagger_ui_parameters={"validatorUrl": None},
    )
    # The middleware checks the token; this dependency only adds it to the OpenAPI description.
    dependencies = [Depends(HTTPBearer(auto_error=False))] if access.token else []
    app.include_router(_create_router(service), dependencies=dependencies)
    app.add_middleware(RequestBodyLimitMiddleware, max_body_size=service.max_bytes)  # for a body of undeclared length

    @app.middleware("http")
    async def check_request(request: Request, call_next: Callable[[Request], Awaitable[Response]]) -> Response:
        rejection = access.check_headers(request.headers)
        if rejection:
            response = _create_error_response(*rejection)
            if response.status_code == 401:
                response.headers["WWW-Authenticate"] = 'Basic realm="foldline", charset="UTF-8"'
        elif int(request.headers.get("content-length", 0)) > service.max_bytes:
            detail = f"the request is over {service.max_bytes:,} bytes; send the sequences in parts"
            response = _create_error_response(413, detail)
        else:
            response = await call_next(request)
        response.headers.update(_SECURITY_HEADERS)
        response.headers.setdefault("Cache-Control", "no-store")
        return response

    @app.exception_handler(FoldlineError)
    async def handle_error(request: Request, error: FoldlineError) -> Response:
        if isinstance(error, NotFoundError):
            return _create_error_response(404, str(error))
        return _create_error_response(400 if isinstance(error, InputError) else 500, str(error))

    @app.exception_handler(RequestValidationError)
    async def handle_validation_error(request: Request, error: RequestValidationError) -> Response:
        causes = [f"{'.'.join(map(str, item['loc']))}: {item['msg']}" for item in error.errors()[:5]]
        return _create_error_response(422, "; ".join(causes))

    return app


def _create_router(service: PredictionService) -> APIRouter:
    router = APIRouter()

    async def run_prediction(
        request: Request,
        source: Any,
        model: str | None,
        inputs: InputParameters,
        render: Callable[[Predictions], Response],
    ) -> Response:
        def predict_and_render() -> Response:
            return render(service.predict_source(source, model, **asdict(inputs)))

        return await service.run_queued(predict_and_render, request.is_disconnected)

    async def read_upload(file: UploadFile) -> InMemoryFile:
        return InMemoryFile(file.filename or "the upload", await file.read(), max_bytes=service.max_bytes)

    @router.get("/", include_in_schema=False)
    async def get_page() -> HTMLResponse:
        models = await asyncio.to_thread(service.list_model_names)
        scripts = (*PREDICTION_SCRIPTS, "form.js")
        page = render_page(
            "server.html", scripts, allow_requests=True, models=models, max_residues=service.max_residues
        )
        # The page holds no user's data. With no-store, a browser would not restore the form after Back.
        return HTMLResponse(page, headers={"Cache-Control": "private, no-cache"})

    @router.post("/view", include_in_schema=False)
    async def get_view(
        request: Request,
        inputs: InputQuery,
        file: Annotated[UploadFile | None, File()] = None,
        text: Annotated[UploadFile | None, File()] = None,  # a file part, since form fields are limited to 1 MB
        model: ModelField = "",
    ) -> Response:
        if file is not None:
            source = await read_upload(file)
        else:
            source = InMemoryFile("the pasted text", (await text.read()).decode(errors="replace") if text else "")
        return await run_prediction(
            request, source, model, inputs, lambda result: JSONResponse(build_prediction_view(result))
        )

    @router.get("/api/models")
    def list_models() -> ModelListing:
        """The models that a request may choose."""
        return ModelListing(models=service.list_model_names(), max_residues=service.max_residues)

    @router.get("/health")
    async def get_health() -> dict[str, int]:
        """How many requests are running or waiting."""
        return {"requests": service.active_request_count}

    @router.post("/api/predict", responses=_RESPONSES)
    async def predict_json(
        request: Request,
        body: PredictionRequest,
        inputs: InputQuery,
        format: ResponseFormat = "json",
        probabilities: ProbabilitiesQuery = False,
    ) -> Response:
        """Predict sequences that are given as JSON."""
        if (body.fasta is None) == (body.sequences is None):
            raise InputError("give either `fasta` or `sequences`")
        sequence_pairs = _parse_sequence_pairs(await request.body())
        source: Any = pd.DataFrame(sequence_pairs, columns=["id", "sequence"], dtype="str")
        if body.fasta is not None:
            source = InMemoryFile("fasta", body.fasta)
        return await run_prediction(
            request, source, body.model, inputs, lambda result: _format_response(result, format, probabilities)
        )

    @router.post("/api/predict/file", responses=_RESPONSES)
    async def predict_file(
        request: Request,
        file: Annotated[UploadFile, File(json_schema_extra={"format": "binary"})],
        inputs: InputQuery,
        model: ModelField = "",
        format: ResponseFormat = "json",
        probabilities: ProbabilitiesQuery = False,
    ) -> Response:
        """Predict an uploaded file in any format that `foldline predict` reads, also compressed."""
        source = await read_upload(file)
        return await run_prediction(
            request, source, model, inputs, lambda result: _format_response(result, format, probabilities)
        )

    return router


def _parse_sequence_pairs(body: bytes) -> list[tuple[str, str]]:
    """The items of a validated request's ``sequences``. A JSON parser keeps only the last value of a repeated key."""
    fields = json.loads(body, object_pairs_hook=list)
    values = dict(fields)
    if len(values) < len(fields):
        raise InputError("the request has a field twice, and one of its values would be lost")
    pairs = values.get("sequences") or []
    for protein_id, sequence in pairs:
        if not isinstance(sequence, str) or not sequence.isascii():  # validation saw only an id's last value
            raise InputError(f"{sequence!r:.40} is not a sequence", record=protein_id)
    return list(pairs)


def _format_response(predictions: Predictions, format: ResponseFormat, has_probabilities: bool) -> Response:
    predictions = replace(predictions, has_probabilities=has_probabilities)
    if format == "json":
        rows = [json.loads(line) for line in format_predictions(predictions, "jsonl").split(b"\n")[:-1]]
        return JSONResponse({"model": predictions.predictor.reference, "predictions": rows})
    resolve_format(predictions.predictor, "-", format)
    return Response(format_predictions(predictions, format), media_type="text/plain")


def _create_error_response(status_code: int, detail: str) -> Response:
    # ASCII-only JSON, since a message may quote half a surrogate pair from the request.
    return Response(json.dumps({"detail": detail}), status_code, media_type="application/json")
