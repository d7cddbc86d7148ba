"""The builders, by their keys in a config. Each is imported only when a config asks for it."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from brainc.dsl.config.config import Builders, Command, Config
    from brainc.dsl.network.graph import Network
    from brainc.older.ndl.shared import Shared


class _Languages:
    """NDL and MEL. As in CNTK, their count of random parameters goes on from one command to the next."""

    def __init__(self) -> None:
        self._next_seed = 1
        self._first_seeds: dict[str, int] = {}  # a command may ask for its network again

    def ndl(self, config: Config, command: Command) -> Network:
        from brainc.older.ndl.builder import described

        return self._counting(described, config, command)

    def mel(self, config: Config, command: Command) -> Network:
        from brainc.older.mel.script import edited

        return self._counting(edited, config, command)

    def _counting(
        self, make: Callable[[Config, Command, Shared], Network], config: Config, command: Command
    ) -> Network:
        from brainc.older.ndl.shared import Shared

        shared = Shared(self._first_seeds.setdefault(command.name, self._next_seed))
        network = make(config, command, shared)
        self._next_seed = max(self._next_seed, shared.seed)
        return network


def _simple(config: Config, command: Command) -> Network:
    from brainc.older.simple.networks import build

    return build(config, command)


def builders() -> Builders:
    """For one pass through a config's commands."""
    languages = _Languages()
    return {"SimpleNetworkBuilder": _simple, "NDLNetworkBuilder": languages.ndl, "editPath": languages.mel}
