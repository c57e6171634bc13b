"""Serves a `BuildRequest`. The process becomes the build's shell, so it is isolated and cleaned up like any test."""

import os
import signal
import sys
from typing import NoReturn

from .protocol import BuildRequest


def run(request: BuildRequest) -> NoReturn:
    os.chdir(request.library.root)
    os.environ.update(request.variables)
    os.environ["PYTHON"] = sys.executable
    os.environ["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), os.environ.get("PATH", os.defpath)])
    # Otherwise `git describe` could find a repository that happens to contain the worker's folder.
    os.environ["GIT_CEILING_DIRECTORIES"] = os.path.dirname(request.library.checkout)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and the shell's pipelines would inherit that.
    os.execv("/bin/sh", ["sh", "-e", "-c", request.command])
