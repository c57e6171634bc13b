"""Reads a worker's settings. Options take precedence over its file, and the file over environment variables."""

import os
import pwd
import re
import shutil
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import urlsplit

from pydantic import AfterValidator, StrictBool, ValidationInfo

from farm.config.farm_file import DeviceName, ToolchainName, is_loopback
from farm.config.toml_file import parse_toml, read_bytes
from farm.config.validation import Table, check, errors_in, expected, matching, validate, written_as
from farm.config.value_types import Amount, File, Stripped, Text, Texts, from_folder, load_certificates
from farm.config.vendor_tables import Command, added_to, known_vendors
from farm.errors import BadInput
from jobs.machines.vendors import INTERPRETER, Vendor
from jobs.processes.isolation import Isolation
from jobs.workspaces.limits import Limit
from results.model.compiling import COMPILE_ONLY
from results.model.environments import DEFAULT_TOOLCHAIN
from results.text import decode

VARIABLES = {key: f"KERNELFARM_{key.upper()}" for key in ("server", "broker", "token")}


def _url(example: str, *schemes: str) -> Any:
    def normalise(text: str) -> str:
        url = urlsplit(text)
        if url.scheme not in schemes or url.port == 0 or not (url.hostname or "socket" in url.scheme):
            raise ValueError
        return f"{url.scheme}{text[len(url.scheme) :]}".rstrip("/")

    return written_as(Annotated[Text, AfterValidator(normalise), expected(f"a URL like {example}")])


def _python(program: str, info: ValidationInfo) -> str:
    """A path in the file is relative to the file. A bare name is left to be looked up on PATH."""
    return os.path.abspath(from_folder(program, info)) if info.context and "/" in program else program


def _user(name: str) -> str:
    try:
        return pwd.getpwnam(name).pw_name
    except KeyError as error:
        raise ValueError("this machine has no such user") from error


def _installed(command: tuple[str, ...]) -> tuple[str, ...]:
    if not (program := shutil.which(command[0])):
        raise ValueError(f"there is no program {command[0]}")
    return (os.path.abspath(program), *command[1:])


AbsolutePath = Annotated[str, written_as(File), AfterValidator(lambda path: os.path.abspath(path))]
Token = Annotated[Stripped, matching("[!-~]+"), expected("the token alone, as `kernelfarm token add` prints it")]
User = Annotated[Text, AfterValidator(_user)]
Python = Annotated[Text, AfterValidator(_python)]
OtherToolchain = Annotated[
    ToolchainName, check(lambda name: name != DEFAULT_TOOLCHAIN, "that name stands for the `python` setting")
]
CardDevice = Annotated[
    DeviceName,
    check(lambda name: not name.startswith((INTERPRETER, COMPILE_ONLY))),
    expected(f'a name like "nvidia-h100", which does not begin with {INTERPRETER} or {COMPILE_ONLY}'),
]


@dataclass(frozen=True, kw_only=True)
class WorkerConfig(Table):
    """The keys of a worker's file. `read` makes sure that `server`, `broker` and `token` are set."""

    derived = ("file",)

    file: Path | None = None
    server: Annotated[str, _url("https://farm.example.com:8443", "http", "https")] = ""
    broker: Annotated[str, _url("rediss://:PASSWORD@farm.example.com:6379/0", "redis", "rediss", "redis+socket")] = ""
    token: Token = ""
    token_file: AbsolutePath | None = None
    ca_file: Annotated[AbsolutePath, AfterValidator(load_certificates)] | None = None
    allow_plain: StrictBool = False  # Whether http:// and redis:// may be used to reach another machine.
    python: Python | None = None
    toolchains: dict[OtherToolchain, Python] = field(default_factory=dict)  # Further Pythons, for runs that name them.
    devices: Texts = ()  # The devices to serve. The default is every card.
    device: CardDevice | None = None  # The device name under which this worker offers its cards.
    # `Isolation` describes these three.
    user: User | None = None
    fork_user: User | None = None
    sandbox: Annotated[Command, AfterValidator(_installed)] = ()
    # One key for each `Limit`.
    cache_gb: Amount | None = None
    checkout_gb: Amount | None = None
    output_mb: Amount | None = None
    free_mb: Amount | None = None
    vendors: Annotated[dict[str, Vendor], added_to(known_vendors)] = field(default_factory=known_vendors)

    @property
    def limits(self) -> dict[Limit, float]:
        return {limit: amount for limit in Limit if (amount := getattr(self, limit.name.lower()))}

    @property
    def isolation(self) -> Isolation | None:
        if not (self.user or self.sandbox):
            return None
        secrets = tuple(os.path.realpath(file) for file in (self.file, self.token_file) if file)
        fork_user = self.fork_user or Isolation.fork_user
        return Isolation(user=self.user, fork_user=fork_user, sandbox=self.sandbox, secrets=secrets)


def read(path: Path | None, flags: dict[str, Any]) -> WorkerConfig:
    """`flags` has the command's options by their keys in the file. An empty one was not given."""
    config = _read_file(path) if path else WorkerConfig()
    for key, value in flags.items():
        if value:
            config = _with(config, key, value, origin="--device" if key == "devices" else f"--{key}")
    for key, variable in VARIABLES.items():
        if not getattr(config, key):
            if not os.environ.get(variable):
                where = "`token` or `token_file`" if key == "token" else f"--{key}, or `{key}`"
                raise BadInput(f"the worker needs a {key}: give {where} in the file of --config, or {variable}")
            config = _with(config, key, os.environ[variable], origin=variable)

    for url, plain in ((urlsplit(config.server), "http"), (urlsplit(config.broker), "redis")):
        if url.scheme == plain and not is_loopback(url.hostname or "") and not config.allow_plain:
            raise BadInput(
                f"{plain}:// would send secrets to {url.hostname} unencrypted. "
                f"Use {plain}s://, or on a network that you trust set `allow_plain = true`."
            )
    if config.isolation and _command_line_has_password():
        raise BadInput("jobs could read the broker's password in the list of processes. Put `broker` in the file.")
    return config


def _read_file(path: Path) -> WorkerConfig:
    with errors_in(path):
        config = replace(validate(WorkerConfig, parse_toml(read_bytes(path)), path.parent), file=path)
        if config.fork_user and not config.user:
            raise ValueError("fork_user needs user, the account that runs all other jobs")
        if config.token and config.token_file:
            raise ValueError("give token or token_file, not both")
    if config.token_file:
        return _with(config, "token", decode(read_bytes(Path(config.token_file))), origin=config.token_file)
    return config


def _with(config: WorkerConfig, key: str, value: Any, origin: str) -> WorkerConfig:
    """Sets a key from outside the file, by the same rules as in the file."""
    with errors_in(origin):
        return replace(config, **{key: validate(WorkerConfig.__annotations__[key], value)})


def _command_line_has_password() -> bool:
    arguments = os.fsdecode(Path("/proc/self/cmdline").read_bytes()).split("\0")
    return any(re.search(r"redis\S*://\S*(:\S+@|password=)", argument) for argument in arguments)
