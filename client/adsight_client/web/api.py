"""The routes."""

import logging
from collections.abc import Sequence
from contextlib import ExitStack
from http import HTTPStatus

from aiohttp import hdrs, web
from aiohttp.typedefs import Handler

from adsight import AdsightError, ErrorCode, Failure, Result, ScoringError
from adsight.placements import load_placements
from adsight.ranking import chosen_score, rank
from adsight.settings import Settings
from adsight.triton.budget import OverloadError
from adsight.triton.gate import Gate, freeing_frames
from adsight.triton.listener import Listener
from adsight.triton.status import StatusError
from adsight_client.web import page
from adsight_client.web.connections import HttpPort
from adsight_client.web.errors import error_response, invalid, unavailable
from adsight_client.web.fields import RANK_FIELDS, SCORE_FIELDS, Job, read_job
from adsight_client.web.openapi import describe_api
from adsight_client.web.origins import objection
from adsight_client.web.reporting import draw_report
from adsight_client.web.scoring import score_job
from adsight_client.web.upload import receive

log = logging.getLogger(__name__)


def http_port(gate: Gate, listener: Listener, settings: Settings) -> HttpPort:
    api = _Api(gate, listener, [*load_placements(settings.placements)])
    app = web.Application(middlewares=[api.guard])
    app.add_routes(
        [
            web.post("/v1/score", api.score),
            web.post("/v1/rank", api.rank),
            web.post("/v1/report", api.report),
            web.get("/health", api.health),
            web.get("/openapi.json", api.openapi),
            web.get("/", api.page),
        ]
    )
    return HttpPort(listener, app, gate)


class _Api:
    def __init__(self, gate: Gate, listener: Listener, placements: Sequence[str]) -> None:
        self._gate, self._listener, self._placements = gate, listener, placements

    async def score(self, request: web.Request) -> web.Response:
        with ExitStack() as holder:
            job = read_job(await receive(request, self._gate.admission, holder), SCORE_FIELDS)
            if len(job.ads) > 1:
                raise invalid("/v1/score takes one image; send several to /v1/rank")
            [outcome] = await score_job(self._gate, job)
        return error_response(outcome) if isinstance(outcome, Failure) else web.json_response(outcome.to_dict())

    async def rank(self, request: web.Request) -> web.Response:
        with ExitStack() as holder:
            job, outcomes = await self._screen(request, holder, heatmap=False)
            return await self._gate.in_thread(
                lambda: web.json_response([standing.to_dict() for standing in rank(outcomes, job.by)])
            )

    async def report(self, request: web.Request) -> web.Response:
        with ExitStack() as holder:
            job, outcomes = await self._screen(request, holder, heatmap=True)
            report = await draw_report(self._gate, job, outcomes)
        return web.Response(text=report, content_type="text/html")

    async def health(self, _: web.Request) -> web.Response:
        if self._gate.progress.has_stalled() or not await self._gate.is_ready():
            raise unavailable("the models are not answering")
        return web.json_response({"status": "ready"})

    async def openapi(self, _: web.Request) -> web.Response:
        return web.json_response(describe_api(self._placements))

    async def page(self, _: web.Request) -> web.Response:
        headers = {"Content-Security-Policy": page.POLICY}
        return web.Response(text=page.render_page(self._placements), content_type="text/html", headers=headers)

    @web.middleware
    async def guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        """Turns away other sites, and gives every error one form."""
        if reason := objection(request, self._listener):
            return error_response(invalid(reason), HTTPStatus.FORBIDDEN)
        try:
            with freeing_frames():
                return await handler(request)
        except OverloadError as error:
            self._gate.overload_refusals += 1
            return error_response(unavailable(str(error)))
        except StatusError as error:
            return error_response(error.coded())
        except AdsightError as error:
            return error_response(error if isinstance(error, ScoringError) else invalid(str(error)))
        except web.HTTPException as error:
            response = error_response(invalid(f"{error.reason.lower()}; /openapi.json lists the calls"), error.status)
            response.headers.extend((hdrs.ALLOW, each) for each in error.headers.getall(hdrs.ALLOW, ()))
            return response
        except ConnectionError:  # The caller has left.
            raise
        except Exception:
            log.exception("the gate failed on a request")
            return error_response(ScoringError(ErrorCode.INTERNAL, "the server failed; its log has the traceback"))

    async def _screen(
        self, request: web.Request, holder: ExitStack, heatmap: bool
    ) -> tuple[Job, list[Result | Failure]]:
        job = read_job(await receive(request, self._gate.admission, holder), RANK_FIELDS)
        outcomes = await score_job(self._gate, job, heatmap)
        if result := next((each for each in outcomes if isinstance(each, Result)), None):
            chosen_score(job.by, result.fitted)
            return job, outcomes
        for failure in outcomes:
            if isinstance(failure, Failure) and failure.code == ErrorCode.INVALID_REQUEST:  # The fault is no one ad's.
                raise invalid(failure.message)
        return job, outcomes
