"""The libraries that a farm serves, each with the coordinator's git mirror of it."""

import threading

from farm.config.farm_file import FarmConfig, LibraryConfig
from farm.config.home import home
from farm.errors import BadInput
from farm.git.mirror import Mirror
from results.wording import some


class ServedLibrary:
    def __init__(self, config: LibraryConfig) -> None:
        self.name = config.name
        self.config = config
        self.mirror = Mirror(home() / "mirrors" / f"{config.name}.git", config.repository, config.branches)
        self.pushed = threading.Event()  # A webhook sets it, so that the branches are polled at once.

    def branches(self) -> tuple[str, ...]:
        """Returns the watched branches. The first is the main one."""
        return self.config.branches or (self.mirror.default_branch(),)


class Libraries(dict[str, ServedLibrary]):
    def __init__(self, config: FarmConfig) -> None:
        super().__init__({name: ServedLibrary(own) for name, own in config.libraries.items()})

    def find(self, name: str | None) -> ServedLibrary:
        """Looks up a name that a user gave. It may be left out if the farm has only one library."""
        if name is None and len(self) == 1:
            return next(iter(self.values()))
        if name is None or name not in self:
            asked = "name a library" if name is None else f"there is no library {name[:80]!r}"
            raise BadInput(f"{asked}: this farm has {some(list(self), 20) or 'none'}")
        return self[name]
