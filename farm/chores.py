"""The coordinator's endless tasks. Each has a thread, so that one that is slow or failing holds up no other."""

import logging
import threading
from collections.abc import Callable

from farm.broker import BrokerAway
from farm.errors import BadInput

log = logging.getLogger(__name__)

PAUSE_AFTER_ERROR = 1


class Chores:
    def __init__(self, troubles: dict[str, str]) -> None:
        """`troubles` gets each chore's error for as long as it fails."""
        self._troubles = troubles
        self._over = threading.Event()

    def start(self, name: str, chore: Callable[[], object], pause: float = 0) -> None:
        threading.Thread(target=self._repeat, args=(name, chore, pause), name=name, daemon=True).start()

    def stop(self) -> None:
        """Does not wait: every step is safe to be cut short, as by a kill."""
        self._over.set()

    def _repeat(self, name: str, chore: Callable[[], object], pause: float) -> None:
        while not self._over.is_set():
            try:
                chore()
            except Exception as error:
                cause = getattr(error, "orig", None)  # A database's own error, without the statement.
                text = str(cause or error).strip().partition("\n")[0] or type(error).__name__
                if self._troubles.get(name) != text and not self._over.is_set():
                    is_expected = cause or isinstance(error, BadInput | BrokerAway | OSError)
                    log.error("%s: %s", name, text, exc_info=not is_expected)
                self._troubles[name] = text
                self._over.wait(max(pause, PAUSE_AFTER_ERROR) if pause < 60 else 60)
            else:
                if self._troubles.pop(name, None):
                    log.info("%s works again", name)
                self._over.wait(pause)
