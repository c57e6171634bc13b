"""A workspace holds the files of jobs that are equally trusted, and starts their processes as the right user.

An isolated worker has one for trusted jobs, and another for jobs from forked repositories.
"""

import contextlib
import os
import pwd
import re
import shutil
import signal
import subprocess
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from jobs.faults import JobFault
from jobs.workspaces import folders

CONFINED = TRUSTED, FORKS = "jobs", "forks"  # The folders of an isolated slot's two workspaces.
WRITABLE, CACHES, CHECKOUTS = "work", "caches", "checkouts"
WORKER_PREFIXES = ("KERNELFARM_", "CELERY")
# Names of variables that hold credentials or lead to them. The farm's secrets may have any name, so values are checked
# too.
SECRET_NAME = re.compile(
    r"(^|_)(TOKEN|SECRET|PAT|CREDENTIALS?|WEBHOOK|AUTH|JWT)(_|$)|KEY(_FILE|_ID|_B64|_BASE64)?$"
    r"|PASS(WORD|WD|PHRASE)|ASKPASS|^(ACTIONS_|GIT_CONFIG_|GITHUB_(ENV|OUTPUT|PATH|STATE)$)",
    re.IGNORECASE,
)
SECRET_VALUE = re.compile(
    r"^(gh[pousr]_|github_pat_|glpat-)\w|PRIVATE KEY-----|://[^/@\s]*:[^/@\s]+@|hooks\.slack\.com/|/bot/v2/hook/"
)
# These look like secrets, but tests need them to download models and data.
NEEDED_FOR_DOWNLOADS = re.compile(r"HF_TOKEN|HUGGING_FACE_HUB_TOKEN|\w+_PROXY", re.IGNORECASE)
# A confined job sees only these of the worker's variables. The others may hold a proxy's password or some token.
ALLOWED_NAMES = (
    *("PATH", "LD_LIBRARY_PATH", "PYTHONPATH", "LANG", "TZ", "NVIDIA_TF32_OVERRIDE", "PTXAS_OPTIONS"),
    # Triton builds its launchers with the C compiler, which finds a vendor's headers and libraries through these.
    *("CC", "CXX", "CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH", "LIBRARY_PATH"),
)
ALLOWED_PREFIXES = (
    *("LC_", "OMP_", "PYTORCH_", "TORCH_", "TRITON_"),
    *("CUDA_", "CUBLAS_", "CUDNN_"),
    *("ROCM_", "HIP_", "HSA_", "ROCBLAS_", "HIPBLASLT_", "MIOPEN_"),
)
# A sandbox that dies with its parent really dies with the thread that started it, so one lasting thread starts all.
_starter = ThreadPoolExecutor(1)


def is_withheld(name: str, value: str) -> bool:
    """Whether this variable of the worker must be hidden from jobs."""
    is_secret = SECRET_NAME.search(name) or SECRET_VALUE.search(value)
    return name.startswith(WORKER_PREFIXES) or bool(is_secret and not NEEDED_FOR_DOWNLOADS.fullmatch(name))


class Workspace:
    """A workspace is confined if it has a user or a sandbox.

    Its jobs can then write only to `writable`, and the worker accesses that only through the `folders` module.
    """

    def __init__(self, folder: Path, user: str | None = None, sandbox: tuple[str, ...] = ()) -> None:
        self.is_confined = bool(user or sandbox)
        self.folder = folder
        self.readable = folder / "lanes"  # It holds each lane's copy of the probe, and the logs.
        self.writable = folder / WRITABLE if self.is_confined else folder
        self.caches = self.writable / CACHES
        self.checkouts = self.writable / CHECKOUTS
        self._user = user
        self._sandbox = sandbox

    def prepare(self) -> None:
        """Creates a confined workspace's folders, and makes them private to its user."""
        if not self.is_confined:
            return
        owner = {"user": os.geteuid(), "group": os.getegid()} | self._credentials()
        with folders.opened(self.folder) as folder:
            os.fchown(folder, -1, owner["group"])
            os.fchmod(folder, 0o750)
            if self.writable.exists() and self.writable.stat().st_uid != owner["user"]:  # The user has changed.
                folders.remove(folder, self.writable.name)
            with folders.opened(folder, self.writable.name) as writable:
                os.fchown(writable, owner["user"], owner["group"])
                os.fchmod(writable, 0o700)

    def lane(self, name: str) -> Path:
        (self.readable / name).mkdir(parents=True, exist_ok=True)
        for folder in (self.readable, self.readable / name) if self._user else ():
            folder.chmod(0o755)
        return self.readable / name

    def scratch(self, *names: str) -> Path:
        """Returns a folder that a confined job can write to. It is removed before the next job."""
        with folders.opened(self.writable, "tmp", *names):
            return self.writable.joinpath("tmp", *names)

    def clear(self) -> None:
        """Removes the logs and temporary files of the last job."""
        for log in self.readable.glob("*/*.log"):
            if log.name != "python.log":
                log.unlink()
        for left_by_a_kill in self.readable.glob("*/tmp*"):
            shutil.rmtree(left_by_a_kill, ignore_errors=True)
        if self.is_confined:
            self.prepare()
            with folders.opened(self.writable) as writable:
                for name in set(os.listdir(writable)) - {self.caches.name, self.checkouts.name}:
                    folders.remove(writable, name)
            self.scratch("home")

    def inherit(self, names: Iterable[str]) -> dict[str, str]:
        """Returns the worker's values of the variables that a library asks for. A confined job gets none."""
        allowed = () if self.is_confined else (name for name in names if not name.startswith(WORKER_PREFIXES))
        return {name: os.environ[name] for name in allowed if name in os.environ}

    def start(self, command: list[str], variables: dict[str, str], **options: Any) -> "subprocess.Popen[bytes]":
        inherited = {name: value for name, value in os.environ.items() if not is_withheld(name, value)}
        if self.is_confined:
            self.prepare()
            inherited = {n: v for n, v in inherited.items() if n in ALLOWED_NAMES or n.startswith(ALLOWED_PREFIXES)}
            inherited |= {"HOME": str(self.scratch("home")), "TMPDIR": str(self.scratch()), "PYTHONNOUSERSITE": "1"}
            inherited |= dict.fromkeys(("USER", "LOGNAME"), self._user or "kernelfarm")
        # A checkout is no repository. Scripts that call git must not find one around it, and then check out branches.
        inherited["GIT_CEILING_DIRECTORIES"] = str(self.folder)
        sandbox = [
            word.replace("{writable}", str(self.writable)).replace("{readable}", str(self.readable))
            for word in self._sandbox
        ]
        options |= self._credentials() | {"env": inherited | variables, "start_new_session": True}
        try:
            return _starter.submit(lambda: subprocess.Popen([*sandbox, *command], **options)).result()
        except OSError as error:
            raise JobFault(f"cannot start {command[0]}{f' as {self._user}' if self._user else ''}: {error}") from error

    def end_group(self, leader: int | None) -> None:
        """Kills a job's process group.

        The pid came from the job and may be false, so the signal is sent with the job's rights. A sandbox needs no
        signal, because it ends as a whole.
        """
        if not leader or self._sandbox:
            return
        if self._user:
            kill = ["/bin/sh", "-c", f"kill -KILL -{int(leader)}"]
            subprocess.run(kill, cwd="/", env={}, stderr=subprocess.DEVNULL, **self._credentials())
            return
        with contextlib.suppress(ProcessLookupError):
            os.killpg(leader, signal.SIGKILL)

    def _credentials(self) -> dict[str, Any]:
        if not self._user:
            return {}
        if os.geteuid() != 0:
            raise JobFault(f"only root can run jobs as {self._user}. Start the worker as root, or use a sandbox.")
        try:
            user = pwd.getpwnam(self._user)
        except KeyError as error:
            raise JobFault(f"jobs are configured to run as {self._user}, but there is no such user") from error
        return {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": os.getgrouplist(user.pw_name, user.pw_gid)}
