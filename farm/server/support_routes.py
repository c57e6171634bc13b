"""The routes for the support matrix, for release notes and for badges."""

from typing import Annotated, Literal

from fastapi import APIRouter, Depends, Query, Response

from farm.render.badge import Badge, coverage_badge, ops_badge, speedup_badge, verdict_badge
from farm.runs.libraries import Libraries
from farm.runs.support_service import SupportService, check_known
from farm.server.access import Access
from farm.server.run_routes import PRINTABLE, Name
from results.exchange.matrix_formats import MatrixFormat, device_name, render_matrix
from results.exchange.release_notes import NotesFormat, render_notes
from results.model.changes import ReleaseNotes
from results.model.environments import Origin
from results.model.regressions import RegressionState
from results.model.support import Support, SupportMatrix
from results.queries.overview import Overviews
from results.queries.run_history import RunHistory
from results.queries.support import SupportQueries
from results.store.database import Database
from results.store.triage_store import Triage

MEDIA_TYPES = {
    "json": "application/json",
    "text": "text/plain",
    "csv": "text/csv",
    "markdown": "text/markdown",
    "html": "text/html",
}

BadgeName = Literal["verdict", "ops", "speedup", "coverage"]
Revision = Annotated[str, Query(min_length=1, max_length=200, pattern=PRINTABLE)]


def support_router(database: Database, libraries: Libraries, access: Access) -> APIRouter:
    router = APIRouter(prefix="/api/v1", tags=["Support"], dependencies=[Depends(access.reader)])

    def watched(library: Name = None) -> tuple[str, list[str]]:
        """Returns a library's name and its branches, the main one first. The store may also hold imported libraries."""
        is_only_stored = library and library not in libraries and library in Overviews(database).libraries()
        name = library if library and is_only_stored else libraries.find(library).name
        configured = libraries[name].config.branches if name in libraries else ()
        # The repository is not asked for its default branch, so these routes work while it is unreachable.
        return name, list(dict.fromkeys([*configured, *RunHistory(database, name).branches()]))

    Watched = Annotated[tuple[str, list[str]], Depends(watched)]

    def open_service(own: Watched) -> SupportService:
        return SupportService(database, own[0], main_branch=next(iter(own[1]), None))

    Service = Annotated[SupportService, Depends(open_service)]

    @router.get("/matrix", response_model=SupportMatrix)
    def matrix(
        service: Service,
        commit: Name = None,
        format: MatrixFormat = "json",
        find: Name = None,
        device: Annotated[list[str] | None, Query(max_length=100)] = None,
        dtype: Name = None,
        state: Support | None = None,
    ) -> Response:
        """Returns the state of each op on each device and in each dtype. Default: the main branch's latest commit."""
        found = service.matrix(commit, find=find, device=device or (), dtype=dtype, state=state)
        return Response(render_matrix(found, format), media_type=MEDIA_TYPES[format])

    @router.get("/compare", response_model=ReleaseNotes)
    def compare(service: Service, a: Revision, b: Revision, format: NotesFormat = "json") -> Response:
        """Returns what changed on each device from commit `a` to commit `b`."""
        return Response(render_notes(service.compare(a, b), format), media_type=MEDIA_TYPES[format])

    @router.get("/badges/{name}.svg", response_class=Response, responses={200: {"content": {"image/svg+xml": {}}}})
    def badge(name: BadgeName, own: Watched, branch: Name = None, device: Name = None) -> Response:
        """Draws a badge of a branch's latest results. Default: the main branch, and the overview's first device."""
        library, branches = own
        if branch:
            check_known("branch", branch, branches)
        found = _badge(database, library, name, branch or next(iter(branches), None), device)
        # No shared cache may keep the badge: it would outlive the next verdict, or reach a reader without a token.
        return Response(found.svg(), media_type="image/svg+xml", headers={"Cache-Control": "private, no-cache"})

    return router


def _badge(database: Database, library: str, name: BadgeName, branch: str | None, device: str | None) -> Badge:
    history, overviews = RunHistory(database, library), Overviews(database)
    entry, subject = history.newest(branch), {"verdict": branch or library, "ops": "ops passing"}.get(name, name)
    if not entry or not entry.verdict or (branch and entry.branch != branch):
        return Badge(subject, "no runs")
    if name == "verdict":
        if entry.run.imported:
            return Badge(subject, "imported, not judged")
        found = Triage(database).regressions(library, at=entry.run.id, max_fixed=0)
        origins = [seen.origin for seen in overviews.environments(entry.run.id).values()]
        return verdict_badge(subject, entry.verdict, sum(each.state is RegressionState.OPEN for each in found), origins)
    devices = {each.device: each for each in overviews.devices(entry.run.id)}
    if device:
        check_known("device", device, list(devices))
    if not (own := devices[device] if device else next(iter(devices.values()), None)):
        return Badge(subject)
    subject = "ops compiling" if name == "ops" and own.origin is Origin.COMPILED else subject
    label = f"{subject} on {device_name(own.device, own.origin)}"
    if name == "ops":
        matrix = SupportQueries(database).matrix(entry.run, is_named=False, only=[own.device])
        return ops_badge(label, matrix, own.device)
    return speedup_badge(label, own) if name == "speedup" else coverage_badge(label, own)
