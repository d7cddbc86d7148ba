"""What the two forms of a config have in common: a top level, commands, and each command's network."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import chdir, contextmanager, nullcontext
from typing import NamedTuple

from brainc.dsl.config.blocks import Block
from brainc.dsl.diagnostics.errors import Diagnostic, Error
from brainc.dsl.evaluate.base import Loader
from brainc.dsl.network.graph import Network


class Command(NamedTuple):
    """One of a config's commands: the actions that it runs, and the block that holds their settings."""

    name: str
    actions: tuple[str, ...]  # keys of `ACTIONS`; none for a config that holds only a network
    block: Block


class Config(ABC):
    """Nothing is read before it is asked for, so a fault in one command does not keep the others from being read."""

    top: Block
    _loader: Loader
    warnings: list[Diagnostic]
    variables_used: set[str]  # keys, folded as the top level's are, that other values refer to

    @abstractmethod
    def command_names(self) -> list[str]:
        """In the order to run them."""

    @abstractmethod
    def command(self, name: str) -> Command: ...

    @abstractmethod
    def network(self, command: Command) -> Network:
        """Raises `MissingModel` if it needs a model whose file is not there."""

    def load(self, path: str) -> Network:
        """A saved model. Raises `FileNotFoundError` if it is not there, or not yet."""
        return self._loader(path.replace("\\", "/"))

    def defined_commands(self) -> list[str]:
        """Those that `command` could name."""
        return []

    def explain(self, diagnostic: Diagnostic) -> Diagnostic:
        """The diagnostic, with what the reader of its line cannot see there."""
        return diagnostic

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Enters the config's working directory, and explains each error that is raised."""
        directory = self.top.files.directory
        try:
            with chdir(directory) if directory and directory != os.getcwd() else nullcontext():
                yield
        except Error as fault:
            fault.args = fault.diagnostics = tuple(map(self.explain, fault.diagnostics))
            raise


# Front ends beside BrainScript, by the key that asks for each. One raises `MissingModel` as `Config.network` does.
Builders = Mapping[str, Callable[[Config, Command], Network]]
