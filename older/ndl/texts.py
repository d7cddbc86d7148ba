"""Finds the texts of NDL and MEL that a config names: in files, or in blocks of a file or of the config."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping

from brainc.dsl import limits
from brainc.dsl.config.blocks import Block, Setting
from brainc.dsl.config.config import Config
from brainc.dsl.config.files import join
from brainc.dsl.config.items import items_of
from brainc.dsl.config.settings import TextSetting, members_of
from brainc.dsl.config.variables import Definition, Variables, shortened, uses
from brainc.dsl.diagnostics.errors import suggest
from brainc.dsl.diagnostics.includes import find_file, not_found
from brainc.dsl.diagnostics.source import Place, Source, read_text
from brainc.older.ndl.syntax import Assignment, Macro, parse_ndl

Script = list[Assignment | Macro]


class Texts:
    """Reads files for one block of a config, whose keys and those around it are the values of `$name$`."""

    def __init__(self, config: Config, block: Block) -> None:
        self._config, self._block = config, block

    def find(self, name: str) -> str | None:
        return find_file(name, self._block.files.configs, self._block.files.directory)

    def read(self, name: str, place: Place) -> Place:
        """A file's text without its comments. `place` is where it is named."""
        path, files = self.find(name), self._block.files
        if path is None:
            help = "it is looked for from the working directory, and beside each config file"
            raise not_found("the file", name, files.configs, place, help, files.directory)
        return join(Source(path, read_text(path, limits.SOURCE_CHARACTERS, place.span)), ())[0]

    def substituted(self, text: Place) -> Place:
        visible = self.visible()
        definitions: dict[str, Definition] = {key: (x.key, x.written) for key, x in visible.items()}
        for key in dict.fromkeys(name.lower() for name, _ in uses(text)):
            self._config.variables_used.add(key)
            if key in visible:  # what its own value refers to is at the top level
                definitions[key] = visible[key].key, visible[key].parts
        return Variables(text, definitions).substitute(text)

    def visible(self) -> dict[str, TextSetting]:
        found: dict[str, TextSetting] = {}
        block: Block | None = self._block
        while block:
            found = {x.name.lower(): x for x in block if isinstance(x, TextSetting)} | found
            block = block.outer
        return found

    def macro_files(self, prepare: Callable[[Place], Place]) -> Iterator[Macro]:
        """The macros in the files of `ndlMacros`. Their variables are dropped."""
        setting = self._block.find("ndlMacros")
        if not isinstance(setting, TextSetting) or not self._block.get("ndlMacros"):
            return
        names = [setting.text] if self.find(setting.text) else setting.text.split("+")  # a folder's name may hold one
        if len(names) > limits.INCLUDES:
            raise setting.error(f"there are more files of macros than the limit of {limits.INCLUDES:,}")
        for name in filter(None, map(str.strip, names)):
            script = ndl_script(prepare(self.read(name, setting.written[-1])), {})
            yield from (statement for statement in script if isinstance(statement, Macro))


def ndl_script(text: Place, chosen: Mapping[str, Setting]) -> Script:
    """A file's statements: all, or those of the blocks that `load` and `run` name. `chosen` outranks its own two."""
    blocks = blocks_of(text, "load", "run", always=bool(chosen))
    if not blocks and not chosen:
        return list(parse_ndl(text))
    lists = filter(None, (chosen.get(key) or blocks.get(key) for key in ("load", "run")))
    return [statement for names in lists for part in named(names, blocks) for statement in parse_ndl(part)]


def blocks_of(text: Place, *keys: str, always: bool = False) -> Mapping[str, Setting]:
    """The text as a config, if one of the keys at its top level makes it one, and else nothing."""
    if not always and not re.search(rf"\b({'|'.join(keys)})[ \t]*=", text.text, re.IGNORECASE):
        return {}  # which spares a long script a second parse
    items = items_of(text)
    is_config = always or any(item.assigned and item.key and item.key.text.lower() in keys for item in items)
    return members_of(items).settings if is_config else {}


def named(names: Setting, blocks: Mapping[str, Setting]) -> Iterator[Place]:
    """What is inside the brackets of each block that a key lists."""
    seen = set()
    for item in names.items():
        name = item.text.strip()
        if name.lower() in seen:
            raise item.error(f"`{names.name}` names the block `{shortened(name)}` twice")
        seen.add(name.lower())
        yield from inside(name, item, blocks)


def inside(name: str, asker: Setting, blocks: Mapping[str, Setting]) -> list[Place]:
    block = blocks.get(name.lower())
    if not isinstance(block, TextSetting) or not block.is_block:
        known = [x.name for x in blocks.values() if isinstance(x, TextSetting) and x.written[-1].text[:1] in ("[", "{")]
        help = suggest(name[:100], known) or (f"the blocks are {', '.join(known[:10])}" if known else "")
        raise asker.error(f"there is no block `{shortened(name)}` for `{asker.name}`", help)
    return [Place(part.source, part.start + 1, part.end - 1) for part in block.parts]
