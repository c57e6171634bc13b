"""The part of the Op page that lists the op's benchmark cases, with their speedup and peak memory on each device."""

from collections import defaultdict
from collections.abc import Callable

from markupsafe import Markup

from dashboard import symbols
from dashboard.markup import joined, link, muted, span, tag, td
from dashboard.scope import Scope
from dashboard.table import Column, table
from dashboard.url_params import current_url
from results import wording
from results.model.environments import Origin
from results.model.figures import Cell
from results.model.grouping import group_values
from results.model.reports import Benchmark

CaseByDevice = dict[str, Benchmark]  # One benchmark case, by device.
CASES_PER_PAGE = 15
WHAT_PEAK_IS = "What one call holds at once, without its inputs"


def show(scope: Scope, timed: dict[str, list[Benchmark]], cells: dict[str, Cell]) -> None:
    by_case: dict[str, CaseByDevice] = defaultdict(dict)
    for device, benchmarks in timed.items():
        for each in benchmarks:
            by_case[each.case][device] = each
    rows = list(by_case.values())
    shape = _shape_column(rows)

    def speedup(own: Benchmark) -> float | None:
        return None if cells[own.device].summary.is_wrong else own.speedup

    def speed(own: Benchmark) -> Markup:
        if own.launches is not None:
            return _cell(own, wording.count(own.launches, "launch"), f"{wording.size(own.bytes_moved)} moved")
        why_not = "op not passing" if cells[own.device].summary.is_wrong else "no reference"
        figure = symbols.ratio(value) if (value := speedup(own)) else muted(why_not)
        return _cell(own, figure, wording.duration(own.device_us) if own.device_us else "", symbols.heat(value))

    def column(
        device: str, value: Callable[[Benchmark], object], cell: Callable[[Benchmark], Markup], unit: str
    ) -> Column[CaseByDevice]:
        # Some imported files have only a mean for each dtype, although every shape has run.
        absent = muted("not in the file") if cells[device].summary.origin is Origin.IMPORTED else symbols.NOT_RUN
        return Column(
            device,
            lambda row: value(row[device]) if device in row else None,
            lambda row: cell(row[device]) if device in row else td(span(absent)),
            unit=unit,
        )

    def draw(key: str, columns: list[Column[CaseByDevice]], what: str, caption: str) -> None:
        name, columns = f"{what} by shape and dtype", [shape, *columns]
        table(
            scope.params, key, rows, columns, title=name, caption=caption, style="matrix wide", page_size=CASES_PER_PAGE
        )

    columns = [column(device, speedup, speed, "speedup") for device in timed]
    if all(cells[device].summary.origin is Origin.INTERPRETED for device in timed):
        draw("benchmarks", columns, "Work", "counted in the interpreter, which has no timings")
    else:
        draw("benchmarks", columns, "Speedup", f"compared with {symbols.REFERENCE}")
    if columns := [
        column(device, lambda own: own.peak_bytes, lambda own: _cell(own, *symbols.memory(own)), "bytes")
        for device, benchmarks in timed.items()
        if any(each.peak_bytes is not None for each in benchmarks)
    ]:
        draw("memory", columns, "Peak memory", WHAT_PEAK_IS)


def _cell(own: Benchmark, figure: str, caption: str, css: str = "") -> Markup:
    return td(link(current_url(device=own.device, case=own.case), span(figure), muted(caption)), css=css)


def _shape_column(rows: list[CaseByDevice]) -> Column[CaseByDevice]:
    def first(row: CaseByDevice) -> Benchmark:
        return next(iter(row.values()))

    alike = group_values(((_test_name(own), own.shape, own.dtype), own.case) for own in map(first, rows))
    has_several_tests = len({test for test, _, _ in alike}) > 1

    def shape(row: CaseByDevice) -> Markup:
        own = first(row)
        if not own.shape:
            return tag("span", own.case.rpartition("::")[2], title=own.case)
        test = _test_name(own) if has_several_tests else ""
        caption = [own.dtype or "", wording.distinction(own.case, alike[_test_name(own), own.shape, own.dtype]), test]
        return tag("span", wording.shapes(own.shape), " ", muted(joined(caption, ", ")), title=own.case)

    return Column("Shape and dtype", lambda row: first(row).case, shape)


def _test_name(benchmark: Benchmark) -> str:
    """A benchmark case's id has the form `file::test[parameters]::call`."""
    return benchmark.case.rpartition("::")[0].partition("[")[0].rpartition("::")[2]
