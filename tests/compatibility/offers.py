"""Lists what the `kernelfarm` command offers, one line of text for each option, route or key.

Only the command, its HTTP API and `kernels` are asked, so the same code can list a release and the working tree.
"""

import gzip
import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.cluster import Cluster
from tests.library import Library
from tests.services import ROOT, kernelfarm, kernelfarm_json

RELEASE = "7f0443e"
SNAPSHOTS = Path(__file__).with_name(RELEASE)
BENCHMARK = (
    "@pytest.mark.double\ndef test_speed(farm_bench):\n    x = torch.ones(8)\n    farm_bench(lambda: mylib.double(x))\n"
)
PROSE = ("description", "summary", "title", "tags")


def options(output_of, *command):
    """Each subcommand, option, choice and environment variable that `--help` names."""
    text, prefix = output_of(*command, "--help"), " ".join(["kernelfarm", *command])
    own, _, commands = text.partition("\nOptions:\n")[2].partition("\nCommands:\n")
    yield prefix
    for entry in re.split(r"^  (?=-)", own, flags=re.MULTILINE)[1:]:
        signature = re.split(r"  |\n", entry)[0]
        choices = re.search(r"<(\S+\|\S+)>", signature)
        for flag in re.findall(r"(?<!\S)--?[a-z][\w-]*", signature):
            yield f"{prefix} {flag}"
            yield from (f"{prefix} {flag} {choice}" for choice in (choices[1].split("|") if choices else ()))
            yield from (f"{prefix} {flag} ${name}" for name in re.findall(r"env\s+var:\s+(\w+)", entry))
    for name in re.findall(r"^  ([a-z-]+)  ", commands, re.MULTILINE):
        yield from options(output_of, *command, name)


def routes_and_schemas(document):
    """Everything in an OpenAPI document, except its prose, its defaults and what it requires."""
    schemas = document["components"]["schemas"]
    for path, methods in document["paths"].items():
        for method, operation in methods.items():
            parameters = {f"{each['in']}:{each['name']}": each for each in operation.get("parameters", ())}
            yield from _leaves(f"{method.upper()} {path}", operation | {"parameters": parameters})
    for name, schema in schemas.items():
        yield from _leaves(name, schema)


def _leaves(place, value):
    if isinstance(value, dict):
        if not value:
            yield place
        for key, inner in value.items():
            if key == "properties":  # Its keys are names of fields, even where one is called "title".
                for name, field in inner.items():
                    yield f"{place} .{name}"
                    yield from _leaves(f"{place} .{name}", field)
            elif key not in (*PROSE, "required", "default"):
                yield from _leaves(f"{place} {key}", inner)
    elif isinstance(value, list):
        for each in value:
            yield from _leaves(place, each)
    else:
        yield f"{place} {value}"


def required_inputs(document):
    """Each parameter, body and field of a body that a request must have, after the route or schema that it is in."""
    schemas, sent = document["components"]["schemas"], set()

    def note_schemas(value):
        for name in set(re.findall(r"#/components/schemas/([\w-]+)", json.dumps(value))) - sent:
            sent.add(name)
            note_schemas(schemas[name])

    for path, methods in document["paths"].items():
        for method, operation in methods.items():
            route, body = f"{method.upper()} {path}", operation.get("requestBody", {})
            note_schemas(body)
            yield from (
                f"{route} requires {each['name']}" for each in operation.get("parameters", ()) if each["required"]
            )
            if body.get("required"):
                yield f"{route} requires a body"
    yield from (f"{name} requires {field}" for name in sent for field in schemas[name].get("required", ()))


def keys(place, value):
    """The path of each key in a JSON value. The items of a list share the path `[]`."""
    if isinstance(value, dict):
        for key, inner in value.items():
            yield f"{place}.{key}"
            yield from keys(f"{place}.{key}", inner)
    elif isinstance(value, list):
        for each in value:
            yield from keys(f"{place}[]", each)


def regressed_library(folder):
    """A library with a benchmark, whose last commit breaks `negate`."""
    library = Library(folder)
    library.set('benchmarks = ["benchmarks"]').test("benchmarks/test_speed.py", BENCHMARK).commit()
    library.edit("mylib/negate.py", "-x", "+x").commit()
    return library


def farm_settings(library):
    return f'[libraries.mylib]\nrepository = "{library.path}"\nbranches = ["unused"]'


def remote_outputs(cluster, library):
    """The JSON of the commands that need a farm. The cluster must have a worker for the interpreter."""
    run = json.loads(cluster.command("run", "--ops", "all", "--json", cwd=library.root).stdout)
    yield "run --server", run
    yield "retry", json.loads(cluster.command("retry", 1, "--json").stdout)
    yield "status", json.loads(cluster.command("status", "--json").stdout)


def local_outputs(library, folder):
    """The JSON of the commands that work without a farm."""
    own = {"cwd": library.root, "KERNELFARM_HOME": str(folder / "home")}
    yield "plan", kernelfarm_json("plan", "--device", "interpreter", **own)[1]
    yield "doctor", kernelfarm_json("doctor", CUDA_VISIBLE_DEVICES="", **own)[1]
    quick = ("--device", "interpreter", "--jobs", "accuracy")
    yield "bisect", kernelfarm_json("bisect", "HEAD~1", "HEAD", *quick, **own)[1]
    yield "an error", kernelfarm_json("run", "nowhere", **own)[1]
    (folder / "add.json").write_text('{"test_add.py::test_add": {"params": {}, "result": "passed", "opname": ["add"]}}')
    yield "import", kernelfarm_json("import", folder / "add.json", **own)[1]

    stored = {"KERNELFARM_HOME": str(folder / "stored")}
    (folder / "stored").mkdir()
    (folder / "stored/store.sqlite").write_bytes(
        gzip.decompress((ROOT / "tests/migration/store-6.sqlite.gz").read_bytes())
    )
    for number in (3, 4):
        yield "report", json.loads(kernelfarm("report", "--run", number, "--format", "json", **stored).stdout)
    yield "regressions", kernelfarm_json("regressions", "--all", **stored)[1]

    timed = {"KERNELFARM_HOME": str(folder / "timed")}
    kernelfarm("import", ROOT / "farm/demo/recording.tar.gz", **timed)
    yield "history", kernelfarm_json("history", "pow_scalar", **timed)[1]


def json_keys(outputs):
    return [path for command, output in outputs for path in keys(f"{command} ", output)]


def kernel_signatures(tree):
    script = "import inspect, kernels as k\nfor name in k.__all__: print(name, inspect.signature(getattr(k, name)))"
    return subprocess.check_output([sys.executable, "-c", script], cwd=tree, text=True).splitlines()


def snapshot(name):
    return set((SNAPSHOTS / f"{name}.txt").read_text().splitlines())


class ReleasedCluster(Cluster):
    def token(self, name, role, forks=False):
        """Made by the command, since the working tree's code would migrate the store beyond what a release reads."""
        return kernelfarm("token", "add", name, "--role", role, **self.variables).stdout.strip()


def write_snapshots(released_tree):
    os.environ["PYTHONPATH"] = str(Path(released_tree).resolve())  # For the commands only, and not for this process.
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        library = regressed_library(folder / "library")
        with ReleasedCluster(folder / "farm", farm_settings(library)) as cluster:
            cluster.add_worker("one")
            document = cluster.get(f"{cluster.url}/openapi.json")
            remote = json_keys(remote_outputs(cluster, library))
        listed = {
            "options": list(options(lambda *arguments: kernelfarm(*arguments).stdout)),
            "openapi": routes_and_schemas(document),
            "required-inputs": required_inputs(document),
            "kernels": kernel_signatures(released_tree),
            "remote-json": remote,
            "local-json": json_keys(local_outputs(library, folder)),
        }
    SNAPSHOTS.mkdir(exist_ok=True)
    for kind, lines in listed.items():
        (SNAPSHOTS / f"{kind}.txt").write_text("".join(f"{line}\n" for line in sorted(set(lines))))


if __name__ == "__main__":
    write_snapshots(*sys.argv[1:])
