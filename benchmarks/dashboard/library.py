"""A made-up library of FlagGems' size, and the rows that its runs would leave."""

import hashlib
import json
import random
from dataclasses import dataclass, replace
from typing import Any

from results.records import Case, Environment, Origin, to_data
from results.store.details import mask

DTYPES = ("float16", "float32", "bfloat16")
SHAPES = ("[64, 64]", "[1024, 1024]", "[4096, 4096]", "[64, 512, 512]", "[1073741824]")
FILE_LINES = 120
STATEMENTS = [line for line in range(1, FILE_LINES) if line % 5 not in (0, 3)]
KERNEL = [line for line in STATEMENTS if 20 < line < 50]


def digest(*parts: object) -> str:
    return hashlib.sha1(repr(parts).encode()).hexdigest()


def environment(device: str, triton: str) -> Environment:
    seen = Environment(
        origin=Origin.MEASURED,
        vendor="nvidia",
        card="",
        driver="1",
        python="3.12",
        torch="2.11",
        triton="",
        packages="",
    )
    return replace(seen, card=f"Generated {device}", triton=triton, packages=digest(triton))


@dataclass
class Op:
    name: str
    accuracy: range  # The ids of its cases in the store.
    timed: range
    reference: list[float]  # Microseconds, for each benchmark case.
    slowness: dict[str, float]  # Its time over the reference's, by device.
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
            f"    x{line} = step_{digest(self.name, line)[:6]}(x, {self.edits})" if line in STATEMENTS else ""
            for line in range(1, FILE_LINES)
        )

    def case(self, number: int) -> Case:
        folder = "tests" if number in self.accuracy else "benchmark"
        file, test = f"{folder}/test_{self.name}.py", f"test_{self.name}"
        place = number - (self.accuracy if number in self.accuracy else self.timed).start
        params = (("dtype", DTYPES[place % 3]), ("shape", SHAPES[place // 3 % 5]), ("variant", str(place // 15)))
        listed = ", ".join(map("=".join, params))
        return Case(id=f"{file}::{test}[{listed}]", file=file, test=test, params=params, ops=(self.name,))

    def case_rows(self) -> list[dict[str, Any]]:
        texts = {n: json.dumps(to_data(self.case(n)), separators=(",", ":")) for n in (*self.accuracy, *self.timed)}
        return [
            {"id": number, "digest": hashlib.sha256(text.encode()).hexdigest()[:32], "description": text}
            for number, text in texts.items()
        ]

    def coverage(self, device: str) -> dict[str, str]:
        executed = mask(STATEMENTS) & ~mask(self.missed) & ~mask(KERNEL)
        lines = {"executed": f"{executed:x}", "missed": f"{mask(self.missed):x}", "unmeasured": f"{mask(KERNEL):x}"}
        return {"file": self.file, "device": device, "blob": self.blob} | lines


def make_ops(count: int, devices: list[str], chance: random.Random) -> list[Op]:
    """With FlagGems' 1,052 ops, they have 65,000 accuracy cases and 15,000 benchmark cases."""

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
