"""Reads `farm.toml`: where the coordinator listens, and which libraries and devices it serves."""

import ipaddress
import os
import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import urlsplit

from pydantic import AfterValidator, StrictBool, ValidationInfo

from farm.config.toml_file import parse_toml, read_bytes
from farm.config.validation import Table, check, errors_in, expected, matching, validate
from farm.config.value_types import LOWERCASE, ONE_OR_MANY, Amount, File, Name, Text, Texts, from_folder, whole_number
from results.model.environments import DEFAULT_TOOLCHAIN, TOOLCHAIN_NAME
from results.model.job_kinds import JobKind

FILE_NAME = "farm.toml"
DEVICE_NAME = r"[a-z0-9][a-z0-9._-]{0,79}"


def _readable(file: Path) -> Path:
    if not os.access(file, os.R_OK):
        raise ValueError(f"cannot read {file}")
    return file


def _url_or_path(repository: str, info: ValidationInfo) -> str:
    return repository if re.match(r"[^/]*:", repository) else str(from_folder(repository, info))


ReadableFile = Annotated[File, AfterValidator(_readable)]
DeviceName = Annotated[Text, LOWERCASE, matching(DEVICE_NAME), expected("up to 80 letters, digits and . - _")]
ToolchainName = Annotated[Text, matching(TOOLCHAIN_NAME), expected("up to 40 lower-case letters, digits and . - _")]
Subfolder = Annotated[
    Text,
    AfterValidator(lambda path: os.path.normpath(path.replace("\\", "/"))),
    check(lambda path: not path.startswith(("/", "..")), "expected a folder inside the repository"),
]
BaseUrl = Annotated[
    Text,
    matching(r"https?://[\w.:\[\]-]+/?"),
    expected('a URL without a path, like "https://farm.example.org"'),
    AfterValidator(lambda url: url.rstrip("/")),
]


@dataclass(frozen=True, kw_only=True)
class DeviceConfig(Table):
    """A `[devices.NAME]` table."""

    vendor: DeviceName | None = None  # The default is what its workers report, or else the device's name.
    optional: StrictBool = False  # While an optional device is offline, runs go on without it and note that.


@dataclass(frozen=True, kw_only=True)
class ComparisonConfig(Table):
    """A `[[libraries.NAME.comparisons]]` table: two toolchains to compare regularly, at the tip of the main branch."""

    toolchain: ToolchainName
    base_toolchain: ToolchainName = DEFAULT_TOOLCHAIN
    hours: Amount
    ops: Text = "all"
    devices: Annotated[tuple[DeviceName, ...], ONE_OR_MANY] = ()  # The default is every device that offers both.
    jobs: Annotated[tuple[JobKind, ...], ONE_OR_MANY] = ()


TwoToolchains = Annotated[
    ComparisonConfig,
    check(lambda each: each.toolchain != each.base_toolchain, "toolchain and base_toolchain must differ"),
]


@dataclass(frozen=True, kw_only=True)
class LibraryConfig(Table):
    """A `[libraries.NAME]` table."""

    derived = ("name",)

    name: str = ""
    repository: Annotated[Text, AfterValidator(_url_or_path)]  # A URL or a path that git can fetch.
    branches: Texts = ()  # The first is the main branch. The default is the repository's default branch.
    root: Subfolder = "."  # The library's folder in the repository.
    config: ReadableFile | None = None  # The library's kernelfarm.toml, if the repository has none.
    devices: Annotated[tuple[DeviceName, ...], ONE_OR_MANY] = ()  # The default is every device.
    poll_seconds: Amount = 30
    # How many runs of one branch may be open at a time. Further commits are run as one batch.
    backlog: Annotated[int, whole_number(1, 10_000)] = 8
    sweep_hours: Amount | None = None
    sweep_new_environments: StrictBool = True  # Whether to test all ops on a device once its toolchain has changed.
    comparisons: tuple[TwoToolchains, ...] = ()
    # service_tables.py validates these two separately, so that `doctor` can report each service's problem.
    github: dict[str, Any] | None = None
    announce: dict[str, Any] | None = None


@dataclass(frozen=True, kw_only=True)
class FarmConfig(Table):
    """The top level of `farm.toml`."""

    derived = ("folder",)

    folder: Path = Path()  # The folder of the file. Its paths are relative to this.
    address: Text = "127.0.0.1"
    port: Annotated[int, whole_number(1, 65535)] = 8500
    url: BaseUrl | None = None  # The URL at which people reach the farm, for links.
    public: StrictBool = False  # Whether anyone may read results without a token.
    tls_certificate: ReadableFile | None = None
    tls_key: ReadableFile | None = None
    broker: Text | None = None
    ca_file: ReadableFile | None = None  # Certificates to trust for a rediss:// broker.
    job_seconds: Amount = 120  # The target length of a job, and so the longest that a pull request waits to start.
    lease_seconds: Amount = 30
    attempts: Annotated[int, whole_number(1, 100)] = 5  # How often a job is tried before it ends as a fault.
    offline_seconds: Amount = 600  # How long runs wait for a device that has no workers.
    keep_days: Amount = 90  # How long jobs' logs and per-case results are kept. Reports are kept for ever.
    devices: dict[DeviceName, DeviceConfig] = field(default_factory=dict)  # The default is what workers report.
    libraries: dict[Name, LibraryConfig] = field(default_factory=dict)

    @property
    def link(self) -> str:
        host = f"[{self.address}]" if ":" in self.address else self.address
        return self.url or f"{'https' if self.tls_certificate else 'http'}://{host}:{self.port}"

    @property
    def is_private_to_this_machine(self) -> bool:
        """Listening on loopback is not enough: a public `url` means that a proxy forwards other machines' requests."""
        return is_loopback(self.address) and is_loopback(urlsplit(self.link).hostname or "")


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def read_farm_config(file: Path) -> FarmConfig:
    with errors_in(file):
        table, folder = parse_toml(read_bytes(file)), file.resolve().parent
        config = validate(FarmConfig, table, folder)
        if bool(config.tls_certificate) != bool(config.tls_key):
            raise ValueError("tls_certificate and tls_key go together")
        named = {device for library in config.libraries.values() for device in library.devices}
        if config.devices and (unknown := named - config.devices.keys()):
            known = ", ".join(config.devices)
            raise ValueError(f"a library names the device {min(unknown)!r}, but the devices are {known}")
    libraries = {name: replace(library, name=name) for name, library in config.libraries.items()}
    broker = os.environ.get("KERNELFARM_BROKER") or config.broker
    return replace(config, folder=folder, libraries=libraries, broker=broker)
