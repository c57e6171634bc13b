"""A process for conformance, apart from pytest: importing torch's OpInfo database changes torch's settings."""

import contextlib
import importlib
import os
import sys
import traceback
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch

from ..cases import poison
from ..device import HAS_TRITON
from ..events import Events, shorten
from ..fallbacks import LaunchWatch
from ..identity import digest
from ..seeds import seed_case
from ..session import HonestyCheck, enter
from ..tuning import put_small_candidates_first, take_first_candidate
from .samples import FLOAT_VARIATIONS, VARIATIONS, samples, spread
from .targets import Target, Targets
from .trial import CRASH, REFUSAL, Objection, Place, Trial, Unfit

DTYPES = ("float32", "float16", "bfloat16", "float64", "int32", "int64", "bool")
MAX_SHRINKS = 16
MAX_SCRIPT = 100_000


@dataclass(frozen=True)
class Check:
    """One case: an op's samples in one dtype and variation."""

    case: dict[str, Any]
    targets: list[Target]
    dtype: Any
    variation: str


def run(request: dict[str, Any], events: Events) -> None:
    library, settings, (file,) = enter(request), request["conformance"], request["paths"]
    warnings.simplefilter("ignore")
    whole = {"id": file, "file": file}
    events.send("importing", case=whole)
    try:
        place = _place(request)
        from torch.testing._internal.common_methods_invocations import op_db
    except Exception as error:
        message, detail = f"{type(error).__name__}: {error}", traceback.format_exc()
        events.send("unimportable", case=whole, message=shorten(message, 1000), detail=shorten(detail, 6000))
    else:
        events.send("imported", case=whole)
        HonestyCheck(library, events, on_card=bool(request["torch_device"])).pytest_collection_finish()
        checks = list(_checks(request, Targets(op_db, settings["module"]), place))
        ops = sorted({check.case["ops"][0] for check in checks})
        checks = [check for check in checks if _is_wanted(request, check.case)]
        events.send("collected", count=len(checks), suite_ops=ops)
        launches = LaunchWatch(on_card=bool(request["torch_device"]))
        if request["torch_device"] and HAS_TRITON:
            take_first_candidate()  # Each small sample would be tuned anew, and that would be most of the time.
            put_small_candidates_first()
        with launches.watching():
            for check in checks:
                _report(check, place, request["torch_device"], launches, events)
    events.send("finished", status=0, collected=True)


def _place(request: dict[str, Any]) -> Place:
    module, context = (request["conformance"][name] for name in ("module", "context"))
    package, _, manager = (module, "", "") if module else context.rpartition(".")
    imported = importlib.import_module(package)
    if manager:
        getattr(imported, manager)
    stand_in = {"TRITON_INTERPRET": "1", "KERNELFARM_VENDOR": request["vendor"]}
    return Place(package, context, request["torch_device"] or "cpu", {} if request["torch_device"] else stand_in)


def _checks(request: dict[str, Any], targets: Targets, place: Place) -> Iterator[Check]:
    settings, (file,) = request["conformance"], request["paths"]
    # The interpreter's arithmetic on bfloat16 is not a card's.
    lacks = [*request["lacks"], *([] if request["torch_device"] else ["bfloat16"])]
    for op, names in settings["ops"].items():
        functions = [op]
        if not place.context:  # An op answers for its variants, unless they are ops themselves.
            functions += [each for each in (f"{op}_", f"{op}_out") if not names and each not in settings["all_ops"]]
            functions = [each for each in functions if callable(getattr(sys.modules[place.package], each, None))]
        own = [target for function in functions for target in targets.of(function, names)]
        for dtype in (getattr(torch, name) for name in DTYPES if name not in lacks):
            if not any(info.supports_dtype(dtype, kind) for t in own for info in t.infos for kind in ("cpu", "cuda")):
                continue
            for variation in VARIATIONS + FLOAT_VARIATIONS * dtype.is_floating_point:
                case = {"id": f"{file}::{op}[dtype={dtype}, variation={variation}]", "file": file, "test": op}
                params = [("dtype", str(dtype)), ("variation", variation)]
                yield Check(case | {"params": params, "ops": [op]}, own, dtype, variation)


def _is_wanted(request: dict[str, Any], case: dict[str, Any]) -> bool:
    is_named = request["cases"] is None or case["id"] in request["cases"] or case["file"] in request["cases"]
    # An op's variations in one dtype share their kernels, and so a lane.
    is_ours = int(digest(case["id"].rpartition(",")[0]), 16) % request["lanes"] == request["lane"]
    return is_named and is_ours and case["id"] not in request["done"]


def _report(check: Check, place: Place, card: str | None, launches: LaunchWatch, events: Events) -> None:
    events.send("begin", case=check.case)
    seed_case(check.case["id"])
    launches.start_case()
    outcome, objection = _Examiner(place, card, events).examine(check)
    message, script = (objection.message, objection.script) if objection else ("", "")
    if broken := poison(message if outcome == "failed" else "", card):
        outcome, message = ("crashed", message) if outcome == "failed" else ("skipped", f"torch itself fails: {broken}")
    if outcome == "skipped":
        message = message or "torch has no such sample"
    detail = shorten(script, MAX_SCRIPT) if outcome in ("failed", "crashed") else ""
    events.send("end", outcome=outcome, message=shorten(message, 1000), detail=detail, launched=launches.launched())
    if broken:
        os._exit(1)


@dataclass(frozen=True)
class _Examiner:
    place: Place
    card: str | None
    events: Events

    def examine(self, check: Check) -> tuple[str, Objection | None]:
        """A silent fault outranks a crash, which would otherwise hide it."""
        has_passed = False
        first: dict[str, Objection] = {}
        for target in check.targets:
            for trial in spread(list(self._fitting(target, check))):
                with contextlib.suppress(Unfit):
                    if not (objection := self._run(trial)):
                        has_passed = True
                    elif objection.kind not in (CRASH, REFUSAL):
                        return "failed", self._shrunk(target, objection)
                    elif poison(objection.message, self.card):
                        return "failed", objection
                    else:
                        first.setdefault(objection.kind, objection)
        if CRASH in first:
            return "failed", first[CRASH]
        return ("passed", None) if has_passed else ("unsupported" if first else "skipped", first.get(REFUSAL))

    def _fitting(self, target: Target, check: Check) -> Iterator[Trial]:
        for sample in samples(target, check.dtype, check.variation):
            with contextlib.suppress(Unfit):
                yield Trial(target, sample, self.place)

    def _run(self, trial: Trial) -> Objection | None:
        try:
            return trial.run(lambda script: self.events.send("trying", script=shorten(script, MAX_SCRIPT)))
        finally:
            self.events.send("trying", script=None)

    def _shrunk(self, target: Target, objection: Objection) -> Objection:
        tries = 0
        for old in objection.sample.sizes():
            for new in sorted({1, 2, 3, old // 2} & set(range(1, old))):
                with contextlib.suppress(Unfit):
                    trial = Trial(target, objection.sample.resized(old, new), self.place)
                    if (tries := tries + 1) > MAX_SHRINKS:
                        return objection
                    if (smaller := self._run(trial)) and smaller.kind == objection.kind:
                        objection = smaller
                        break
        return objection
