"""Guesses `ignore` and `vendor_folder`, which say whose changes need no run, or none on most devices."""

import posixpath
import re
from collections.abc import Collection, Iterator
from pathlib import Path

from farm.adoption.packaging_files import PROJECT_FILES
from farm.config.library_file import FILE_NAME
from farm.git.layout import PYTEST_SETTINGS, Layout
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
    beside = {place: [path for path in files if is_inside(path, [place])] for place in _beside(files, used)}
    code = [path for path in files if path.endswith(".py") and (is_inside(path, used) or layout.is_suite(path))]
    texts = {path: (root / path).read_text(errors="replace") for path in code if (root / path).is_file()}
    of_pytest = _pytest_sections(root, files)
    unused = dict(beside)
    while True:  # What a mentioned folder's code mentions is in use too.
        text = "\n".join([of_pytest, *texts.values()])
        without_benchmarks = "\n".join([of_pytest, *(texts[path] for path in texts if not layout.is_benchmark(path))])
        mentioned = [
            place
            for place, own in unused.items()
            # Benchmarks mention the folder in which they save their results.
            if _mentions(without_benchmarks if all(map(RESULTS.search, own)) else text, place, own)
        ]
        if not mentioned:
            break
        more = (path for place in mentioned for path in unused.pop(place) if path.endswith(".py"))
        texts = {path: (root / path).read_text(errors="replace") for path in more if (root / path).is_file()}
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


def _pytest_sections(root: Path, files: list[str]) -> str:
    texts = (
        (root / path).read_text(errors="replace")
        for path in files
        if PYTEST_SETTINGS.fullmatch(path) and (root / path).is_file()
    )
    sections = (section for text in texts for section in re.split(r"^\[", text, flags=re.MULTILINE))
    # Quoting each word lets an unquoted path in an INI file count as a mention.
    return " ".join(f'"{word}"' for each in sections if "pytest" in each.partition("]")[0] for word in each.split())


def _mentions(text: str, place: str, own: list[str]) -> bool:
    """Whether code may import this file or folder, or has it in a path."""
    name = posixpath.basename(place)
    # A nested project is imported from where it is installed, so only a path leads into its folder.
    is_project = any(f"{place}/{file}" in own for file in PROJECT_FILES)
    module = re.escape(name.removesuffix(".py"))
    patterns = [rf"""["'/]{re.escape(name)}/""" if is_project else rf"""["'/]{re.escape(name)}["'/]"""]
    if not is_project and any(path.endswith(".py") for path in own):
        dotted = re.escape(place.removesuffix(".py").replace("/", "."))
        patterns.append(rf"""(\bfrom\s+\.*|\bimport\s+([\w.]+,\s*)*|["'])({module}|{dotted})(\b(?<!\.)[\s.,"']|$)""")
    return name.removesuffix(".py") in text and any(re.search(pattern, text) for pattern in patterns)


def guess_vendor_folder(python: list[str], source: Collection[str]) -> str | None:
    """A pattern for folders like `backends/_ascend`. Built-in vendors are recognised without it, so it needs another."""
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
