"""Finds the benchmark scripts in a suite from their outlines, as the probe does from their text."""

import shlex
from collections.abc import Collection, Mapping

from farm.planning.selection.outline import CLASS, FUNCTION, IMPORT, MAIN, Outline
from jobs.probe.benchmark_scripts.files import STARTING_CALL, may_be_script
from jobs.probe.ops import op_of_file
from results.model.grouping import group_values
from results.model.settings import Settings


def script_ops(files: Mapping[str, Outline], suite: Collection[str], settings: Settings) -> dict[str, list[str]]:
    """The ops of each script."""
    named = group_values((shlex.split(line)[0], op) for op, lines in settings.scripts.commands for line in lines)
    return {
        path: named.get(path) or [op_of_file(path)]
        for path in suite
        if path in named
        or (may_be_script(path, settings.benchmarks) and (path in settings.benchmarks or _starts_itself(files[path])))
    }


def _starts_itself(outline: Outline) -> bool:
    statements = (unit for unit in outline.units.values() if unit.kind not in (FUNCTION, CLASS, IMPORT))
    return MAIN in outline.units or any(
        STARTING_CALL.fullmatch(chain[-1]) for unit in statements for chain in unit.chains
    )
