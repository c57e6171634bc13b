"""Turns a request into a run: resolves its commits, reads the library's settings, and picks the kinds of job."""

import contextlib
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from farm.config.home import home
from farm.errors import BadInput
from farm.git.remotes import Upstream
from farm.git.repository import Repository
from results.model.cases import CONFORMANCE
from results.model.compiling import is_compile_only
from results.model.job_kinds import JobKind, in_job_order
from results.model.plans import Plan, named_plan
from results.model.runs import Commit, Run
from results.model.settings import Settings, is_inside
from results.model.submissions import RunRequest


@contextlib.contextmanager
def prepare(
    repository: Repository,
    request: RunRequest,
    vendors: dict[str, str],
    problems: Sequence[str] = (),
    *,
    config: Path | None = None,
    root: str | None = None,
    working_tree: bool = False,
    upstream: Upstream | None = None,
) -> Iterator[Run]:
    """Yields the run. A snapshot of uncommitted changes stays readable until the context ends.

    `vendors` maps each device to its vendor. `config` is a settings file outside the commits, and `root` is the
    library's folder in the repository, which by default is found from the folder that `repository` was opened in.
    `upstream` says where a farm may fetch submodules and LFS files.
    """
    # These are slow to import, and a local run starts its workers first.
    from farm.git.discovery import find_library
    from farm.git.external_files import ExternalFiles

    ops = parse_ops(request.ops)
    with contextlib.ExitStack() as stack:
        head = commit = repository.commit(request.head)
        if working_tree:
            if commit.sha != repository.commit("HEAD").sha:
                raise BadInput(
                    f"--working-tree judges the uncommitted changes on HEAD, so it cannot go with {request.head!r}"
                )
            head = stack.enter_context(repository.working_tree(without=home()))
        compares_toolchains = request.toolchain != request.base_toolchain
        base: Commit | None
        if request.base is None and compares_toolchains:
            base = head
        elif request.base is None:
            base = commit if working_tree else repository.first_parent(commit)
        else:
            base = repository.merge_base(commit, request.base)
        external = ExternalFiles(repository, head, base, upstream)
        library = find_library(repository, head, base, config, root)
        gaps = external.gaps(library)

        notes = [*library.notes, *gaps.notes]
        if base is None:
            notes.append("This is a root commit. It has no base, so every failure counts as new.")
        elif base.tree != head.tree and compares_toolchains:
            notes.append("The sides differ in their commits and in their toolchains, so either may cause a finding.")
        elif base.tree == head.tree and not compares_toolchains:
            notes.append("The head and its base hold the same files.")
        if any(kind.traits.runs_benchmarks for kind in request.jobs) and not library.settings.benchmarks:
            notes.append("There is no performance job: the settings name no benchmarks.")
        is_sweep = ops is None and (request.ops is not None or compares_toolchains)
        chosen = named_plan(ops) if ops else Plan(everything=True) if is_sweep or request.cases else None
        yield Run(
            repository=str(repository.path),
            root=library.root,
            settings=library.settings,
            base_settings=library.base_settings,
            next_settings=library.next_settings,
            has_fixed_settings=library.has_fixed_settings,
            has_heads_settings=library.is_from_head,
            has_chosen_base=request.base is not None,
            head=repository.with_depth(head),
            base=base,
            commits=repository.commits(base.sha, head.sha) if base else (),
            toolchain=request.toolchain,
            base_toolchain=request.base_toolchain,
            working_tree=working_tree,
            kinds=_kinds_with_work(request, library.settings, vendors),
            vendors=vendors,
            plans=dict.fromkeys(vendors, chosen) if chosen else {},
            is_sweep=is_sweep and not request.cases,
            budget=request.budget or library.settings.budget,
            cases=request.cases or None,
            cold=request.cold,
            notes=tuple(notes),
            problems=(*problems, *gaps.problems),
            unfetched=gaps.paths,
        )


def parse_ops(text: str | None) -> tuple[str, ...] | None:
    """Parses `--ops`, and returns None for all ops. To name an op that is called `all`, add a comma: `all,`."""
    if text is None or text.strip() == "all":
        return None
    if not (ops := _split(text)):
        raise BadInput("--ops names no op. Give names like `logit,addr_`, or `all`.")
    return tuple(sorted(ops))


def parse_jobs(text: str | None) -> tuple[JobKind, ...]:
    """Parses `--jobs`. Without the option the result is empty, which in a request means every kind of job."""
    if text is None:
        return ()
    if not (names := _split(text)) or not names <= set(JobKind):
        raise BadInput(f"--jobs {text!r}: the jobs are {', '.join(JobKind)}.")
    return in_job_order(names)


def _split(text: str) -> set[str]:
    return {name.strip() for name in text.split(",")} - {""}


def _kinds_with_work(request: RunRequest, settings: Settings, devices: Collection[str]) -> tuple[JobKind, ...]:
    cases, asked = request.cases, set(request.jobs or JobKind)
    if request.jobs == (JobKind.COMPILE,) and not any(map(is_compile_only, devices)):
        raise BadInput("--jobs compile needs a compile-only device, like `--device compile-sm80`.")
    if JobKind.ACCURACY in asked:  # On a compile-only device, the tests are compiled in place of being run.
        asked.add(JobKind.COMPILE)
    asked = {kind for kind in asked if any(map(kind.runs_on, devices or [""]))}

    def has_work(kind: JobKind) -> bool:
        folders = kind.traits.folders(settings)
        if cases and kind.traits.checks_accuracy and settings.conformance:
            folders = (*folders, CONFORMANCE)
        return any(is_inside(case.partition("::")[0], folders) for case in cases) if cases else bool(folders)

    chosen = in_job_order(kind for kind in asked if has_work(kind))
    if cases and not chosen:
        raise BadInput(
            f"--case {cases[0]!r} is in none of the suites of these jobs. Copy the case's id from a finding."
        )
    return chosen
