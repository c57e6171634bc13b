"""The pytest plugin with which a process goes on to further shares of the cases, once it has run its first.

The worker's side is `jobs/processes/shares.py`.
"""

from pathlib import Path
from typing import Any

import pytest

from .collection import Collection
from .events import pause_until
from .protocol import PytestRequest


class ShareLoop:
    def __init__(self, collection: Collection) -> None:
        self._collection = collection
        self._folder: str | None = None
        self._share = 0

    def start(self, request: PytestRequest) -> None:
        self._folder, self._share = request.shares_folder, request.lane

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: Any) -> bool | None:
        if not self._folder:
            return None
        items, share = session.items, str(self._share)
        while share:
            # The session follows a share's last test, so that its fixtures are not torn down and set up again.
            for item, following in zip(items, [*items[1:], session], strict=False):
                item.config.hook.pytest_runtest_protocol(item=item, nextitem=following)
            pause_until(str(answer := Path(self._folder, share)))
            if share := answer.read_text():
                items = self._collection.select_share(int(share))
        return True
