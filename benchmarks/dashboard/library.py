"""A made-up library of FlagGems' size, and the database rows that its runs would produce."""

import hashlib
import json
import random
import zlib
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

from results.model.cases import Case
from results.model.environments import Environment, Origin
from results.model.job_kinds import JobKind
from results.model.job_results import Results
from results.model.serialization import to_data
from results.rules.performance import summarise_speedups
from results.store.details import LINE_SETS, Columns, benchmark_row, mask

DTYPES = ("float16", "float32", "bfloat16")
SHAPES = ("[64, 64]", "[1024, 1024]", "[4096, 4096]", "[64, 512, 512]", "[1073741824]")
FILE_LINES = 120
STATEMENTS = [line for line in range(1, FILE_LINES) if line % 5 not in (0, 3)]
KERNEL = [line for line in STATEMENTS if 20 < line < 50]


def digest(*parts: object) -> str:
    return hashlib.sha1(repr(parts).encode()).hexdigest()


def packed(value: object) -> bytes:
    return zlib.compress(json.dumps(value, separators=(",", ":")).encode())


def environment(device: str, triton: str) -> Environment:
    return Environment(
        origin=Origin.MEASURED,
        vendor="nvidia",
        card=f"Generated {device}",
        driver="1",
        python="3.12",
        torch="2.11",
        triton=triton,
        packages=digest(triton),
    )


@dataclass
class Op:
    name: str
    accuracy: range  # The ids of its cases in the store.
    timed: range
    reference: list[float]  # Microseconds, for each benchmark case.
    slowness: dict[str, float]  # The op's time divided by the reference's, for each device.
    missed: list[int]
    edits: int = 0

    @property
    def file(self) -> str:
        return f"src/ops/{self.name}.py"

    @property
    def blob(self) -> str:
        return digest(self.name, self.edits)

    @property
    def text(self) -> str:
        return "\n".join(
            f"    x{line} = step_{line * self.timed.start % 9973}(x, {self.edits})" if line in STATEMENTS else ""
            for line in range(1, FILE_LINES)
        )

    def case(self, number: int) -> Case:
        folder = "tests" if number in self.accuracy else "benchmark"
        file, test = f"{folder}/test_{self.name}.py", f"test_{self.name}"
        place = number - (self.accuracy if number in self.accuracy else self.timed).start
        params = (("dtype", DTYPES[place % 3]), ("shape", SHAPES[place // 3 % 5]), ("variant", str(place // 15)))
        listed = ", ".join(map("=".join, params))
        return Case(id=f"{file}::{test}[{listed}]", file=file, test=test, params=params, ops=(self.name,))

    def cases_by_dtype(self, failed: int) -> dict[str, dict[str, int]]:
        """The first cases are the ones that fail."""
        places = range(len(self.accuracy))
        counts = {dtype: (len(places[n:failed:3]), len(places[n::3])) for n, dtype in enumerate(DTYPES)}
        return {dtype: dict(+Counter(passed=cases - bad, failed=bad)) for dtype, (bad, cases) in counts.items()}

    def case_rows(self) -> list[dict[str, Any]]:
        texts = {n: json.dumps(to_data(self.case(n)), separators=(",", ":")) for n in (*self.accuracy, *self.timed)}
        return [
            {"id": number, "digest": hashlib.sha256(text.encode()).hexdigest()[:32], "description": text}
            for number, text in texts.items()
        ]

    @cached_property
    def lines(self) -> dict[str, str]:
        missed, kernel = mask(self.missed), mask(KERNEL)
        masks = (mask(STATEMENTS) & ~missed, missed, 0, kernel, 0, missed & kernel)
        return {name: f"{bits:x}" for name, bits in zip(LINE_SETS, masks, strict=True)} | {"kernel_lines": "executed"}

    def coverage(self, device: str) -> dict[str, str]:
        return {"file": self.file, "device": device, "blob": self.blob} | self.lines

    @cached_property
    def benchmarks(self) -> list[str]:
        return [self.case(number).id for number in self.timed]

    def timed_on(
        self, device: str, column: int, chance: random.Random, *, is_right: bool
    ) -> tuple[dict[str, Any], bytes, dict[str, Any]]:
        """Returns the op's values for the tables `benchmarks`, `timings` and `op_summaries`."""
        places = range(len(self.timed))
        reference = [time * chance.uniform(0.99, 1.01) for time in self.reference]
        times = [time * self.slowness[device] * chance.gauss(1, 0.012) for time in self.reference]
        speedups = [theirs / ours if is_right else None for theirs, ours in zip(reference, times, strict=True)]
        same = {"op": self.name, "device": device, "standing": "same code", "pairs": 0}
        cases: Columns = {name: [value] * len(places) for name, value in same.items()}
        cases |= {
            "case": self.benchmarks,
            "dtype": [DTYPES[place % 3] for place in places],
            "shape": [SHAPES[place // 3] for place in places],
            "device_us": times,
            "host_us": [chance.uniform(20, 30) for _ in places],
            "reference_us": reference,
            "speedup": speedups,
            "gigabytes_per_second": [1500 * 4 ** (place // 3) / time for place, time in enumerate(times)],
            "peak_bytes": [2**14 * 8 ** (place // 3) for place in places],
            "reference_peak_bytes": [2**15 * 8 ** (place // 3) for place in places],
            "position": [column * 200_000 + number for number in self.timed],
        }
        by_test = {f"benchmark/test_{self.name}.py::test_{self.name}": dict(zip(self.benchmarks, times, strict=True))}
        mean, worst = summarise_speedups(speedups)
        row = benchmark_row(0, self.name, device, cases) | {"cases": packed(cases)}
        return row, packed(by_test), {"benchmarks": len(places), "speedup": mean, "worst_speedup": worst}


def job_results(kind: JobKind, ops: list[Op], suite: list[str], chance: random.Random) -> dict[str, Any]:
    """Returns a job's results in the format in which `results.store.packing` stores them."""
    ids = sorted(number for op in ops for number in (op.timed if kind is JobKind.PERFORMANCE else op.accuracy))
    results: dict[str, Any] = to_data(Results(suite_ops=suite))
    results["passed"] = [after - before for before, after in pairwise([0, *ids])]
    if kind is JobKind.ACCURACY:
        results["launched"] = [True] * len(ids)
        results["closeness"] = [
            [[1e-3, 1e-4, 1, n, round(chance.random() / 1e3, 6), round(chance.random(), 3), 0.977]] for n in ids
        ]
    if kind is JobKind.COVERAGE:
        results["executed"] = [{"op": op.name, "file": op.file, "lines": list(range(50, 104))} for op in ops]
    for number in ids if kind is JobKind.PERFORMANCE else ():
        clocks = ("device_us", "host_us", "reference_us")
        samples = {clock: [int(1e5 * chance.random()) / 1e3 for _ in range(5)] for clock in clocks}
        footprint = {"device": digest(number), "python": digest(-number), "launches": 1}
        own = {"case": number, "name": "bench", "samples": samples | {"process": "p"}, "footprint": footprint}
        results["measurements"].append(own)
    return results


def make_ops(count: int, devices: list[str], chance: random.Random) -> list[Op]:
    """Makes `count` ops. At FlagGems' count of 1,052, they have 65,000 accuracy cases and 15,000 benchmark cases."""

    def share(number: int, total: int, offset: int) -> range:
        return range(offset + number * total // 1052, offset + (number + 1) * total // 1052)

    return [
        Op(
            name=f"op_{number:04}",
            accuracy=share(number, 65_000, 1),
            timed=(timed := share(number, 15_000, 100_000)),
            reference=[3 * 4 ** (place // 3) * chance.uniform(0.8, 1.3) for place in range(len(timed))],
            slowness={device: chance.lognormvariate(-0.1, 0.5) for device in devices},
            missed=chance.sample([line for line in STATEMENTS if line > 50], chance.choice((0, 0, 1, 3, 9))),
        )
        for number in range(count)
    ]
