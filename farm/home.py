"""Where Kernelfarm keeps its state."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

import platformdirs

from farm.errors import BadInput

if TYPE_CHECKING:
    from results.store.database import Database


def home() -> Path:
    folder = Path(os.environ.get("KERNELFARM_HOME") or platformdirs.user_data_dir("kernelfarm")).expanduser().resolve()
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise BadInput(f"cannot keep state in {folder}: {error.strerror}. Set KERNELFARM_HOME to a folder.") from error
    if not os.access(folder, os.W_OK):
        raise BadInput(f"cannot write to {folder}. Set KERNELFARM_HOME to a folder of yours.")
    return folder


def store_address() -> str | Path:
    return os.environ.get("KERNELFARM_DATABASE") or home() / "store.sqlite"


def open_store() -> "Database":
    from results.store.database import Database, StoreError

    try:
        return Database(store_address())
    except StoreError as error:
        raise BadInput(str(error)) from error
