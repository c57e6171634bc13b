"""Guesses `ignore` and `vendor_folder`, which say whose changes need no run, or none on most devices."""

import ast
import contextlib
import posixpath
import re
import warnings
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from farm.adoption.packaging_files import PROJECT_FILES
from farm.config.library_file import FILE_NAME
from farm.git.layout import PYTEST_SETTINGS, Layout
from farm.planning.selection.references import text_of
from jobs.machines.vendors import VENDORS
from results.model.settings import Settings, is_inside

# Accelerators that Kernelfarm has no built-in vendor for, as libraries name their folders.
OTHER_HARDWARE = ("ascend", "cambricon", "hpu", "hygon", "intel", "metax", "mlu", "mthreads", "musa", "npu", "xpu")
# Python, pytest or git reads these although no file mentions them.
READ_UNASKED = ("conftest.py", "__init__.py", "sitecustomize.py", ".gitattributes", ".gitmodules", FILE_NAME)
RESULTS = re.compile(r"\.(csv|png|svg|md|html)$")


def guess_ignore(root: Path, files: list[str], settings: Settings) -> list[str]:
    """The files and folders beside the source and the suites that no code there, and no settings for pytest, mention.

    Without this setting, a change to any of them would select every op.
    """
    layout, used = Layout(settings), settings.source + settings.tests + settings.benchmarks
    beside = {place: [path for path in files if is_inside(path, [place])] for place in set(_beside(files, used))}
    pending = [
        path for path in files if is_inside(path, used) or layout.is_suite(path) or PYTEST_SETTINGS.fullmatch(path)
    ]
    unused = dict(beside)
    while pending:  # What a mentioned folder's code mentions is in use too.
        mentions = {path: set(_mentions(root / path)) for path in pending if (root / path).is_file()}
        by_any = set().union(*mentions.values())
        by_tests = set().union(*(mentions[path] for path in mentions if not layout.is_benchmark(path)))
        mentioned = [
            place
            for place, own in unused.items()
            # Benchmarks mention the folder in which they save their results.
            if not (by_tests if all(map(RESULTS.search, own)) else by_any).isdisjoint(_spellings(place, own))
        ]
        pending = [path for place in mentioned for path in unused.pop(place) if path.endswith(".py")]
    return sorted(
        place
        for place, own in unused.items()
        if posixpath.basename(place) not in READ_UNASKED
        and not (layout.is_packaging(place) or PYTEST_SETTINGS.search(place) or all(map(layout.is_inert, own)))
        and place.isprintable()
        and not re.search(r"^!|[*?\[\\]", place)  # It would be read as a pattern.
    )


def _beside(files: list[str], used: tuple[str, ...]) -> Iterator[str]:
    """For each file that is outside `used`, the largest folder around it that holds nothing of `used`."""
    holding = {"/".join(place.split("/")[:end]) for place in used for end in range(place.count("/") + 1)}
    for path in (path for path in files if not is_inside(path, used)):
        folders = ("/".join(path.split("/")[:end]) for end in range(1, path.count("/") + 1))
        yield next((folder for folder in folders if folder not in holding), path)


def _mentions(file: Path) -> Iterator[str]:
    """What a file may refer to: modules as `name.`, folders in paths as `name/`, and any other name as it is."""
    if file.suffix == ".py":
        with contextlib.suppress(SyntaxError, ValueError, RecursionError), warnings.catch_warnings(action="ignore"):
            nodes = list(ast.walk(ast.parse(file.read_bytes())))
            prose: set[ast.AST] = {node.value for node in nodes if isinstance(node, ast.Expr)}
            prose |= {part for node in nodes if isinstance(node, ast.Raise) for part in ast.walk(node)}
            for node in nodes:
                if isinstance(node, ast.Import | ast.ImportFrom):
                    names = [getattr(node, "module", None) or "", *(alias.name for alias in node.names)]
                    yield from (f"{part}." for name in names for part in name.split("."))
                elif node not in prose and (words := (text_of(node) or "").split()):
                    # In a sentence or a command line, only a path counts.
                    yield from _parts(word for word in words if len(words) == 1 or re.search(r"/|\w\.\w", word))
    elif PYTEST_SETTINGS.fullmatch(file.name):
        for section in re.split(r"^\[", file.read_text(errors="replace"), flags=re.MULTILINE):
            yield from _parts(re.findall(r"[\w./-]+", section) if "pytest" in section.partition("]")[0] else ())


def _parts(words: Iterable[str]) -> Iterator[str]:
    for word in words:
        *folders, last = word.strip("`'\"(),:;").split("/")
        yield from (last, f"{last.partition('.')[0]}.", *(f"{folder}/" for folder in folders))


def _spellings(place: str, own: list[str]) -> list[str]:
    name = posixpath.basename(place)
    # A nested project is imported from where it is installed, so only a path leads into its folder.
    if any(f"{place}/{file}" in own for file in PROJECT_FILES):
        return [f"{name}/"]
    return [name, f"{name}/", *([f"{name.removesuffix('.py')}."] if any(path.endswith(".py") for path in own) else [])]


def guess_vendor_folder(python: list[str], source: Collection[str]) -> str | None:
    """A pattern for folders like `backends/_ascend`, unless they are all built-in vendors', which need no setting."""
    found: dict[str, set[str]] = {}
    for path in (path for path in python if is_inside(path, source)):
        folders = path.split("/")[:-1]
        for depth, folder in list(enumerate(folders))[1:]:
            vendor = folder.rpartition("_")[2]
            if vendor in (*OTHER_HARDWARE, *VENDORS):
                found.setdefault(folder.removesuffix(vendor), set()).add("/".join(folders[: depth + 1]))
                break
    if len(found) != 1:
        return None
    ((prefix, places),) = found.items()
    parents = sorted({posixpath.dirname(place) for place in places})
    first = posixpath.commonpath(parents)
    last = posixpath.commonpath(["/".join(reversed(parent.split("/"))) for parent in parents]).partition("/")[0]
    holder = first if len(parents) == 1 else f"{first}/*/{last}" if last else ""
    if not holder:
        return None
    pattern = f"{holder}/{prefix}{{vendor}}"
    layout = Layout(Settings(name="", source=tuple(source), tests=(), vendor_folder=pattern))
    vendors = set(map(layout.vendor_of, python)) - {None}
    # The pattern must not take a folder like `backends/common` for a vendor's.
    return pattern if vendors <= {*OTHER_HARDWARE, *VENDORS} and not vendors <= VENDORS.keys() else None
