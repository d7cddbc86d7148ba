"""The text files around images: the map of paths and classes, and OpenCV's matrices in XML."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from xml.etree import ElementTree

import numpy as np

from brainc.dsl.diagnostics.errors import Span, error
from brainc.formats.ctf.names import SequenceNames
from brainc.formats.decimals import is_number
from brainc.formats.files import counted, reading
from brainc.formats.text import filled_lines, quote, read_blocks

_NATURAL = re.compile(r"[0-9]{1,18}")
_QUOTED = re.compile(r'"(.*)"')
_LINE_FORM = "a line is an image's path, a tab and a class from 0; a sequence id and a tab may come first"


@dataclass(frozen=True)
class ImageMap:
    """For each image: its path, its class, its sequence id, and its line in the map."""

    path: str
    images: list[str]  # empty if the map holds the images themselves
    classes: np.ndarray
    ids: np.ndarray
    lines: np.ndarray

    def span(self, row: int) -> Span:
        return Span(self.path, int(self.lines[row]))


@dataclass(frozen=True)
class KeyReader:
    """Gives an image its id. Without `names`, a key that is no number is an error if `joined`, and else ignored."""

    names: SequenceNames | None
    joined: bool

    def __call__(self, key: Sequence[str], row: int, span: Span) -> int:
        """`key` has one item or none. Images without one count from 0."""
        if key and self.names:
            return self.names.add(key[0])
        if key and _NATURAL.fullmatch(key[0]):
            return int(key[0])
        if key and self.joined:
            help = "files are joined by whole numbers, or by names if the reader has `useNumericSequenceKeys = false`"
            raise error(f"{quote(key[0])} is not a sequence id", span, help=help)
        return row


def class_of(label: str, classes: int | None, span: Span, line_form: str) -> int:
    if not (is_number(label) and float(label).is_integer() and 0 <= float(label) < 2**53):
        raise error(f"{quote(label)} is not the number of a class", span, help=line_form)
    if classes is not None and int(float(label)) >= classes:
        message = f"the class {label} is not from 0 to {classes - 1}"
        raise error(message, span, help=f"classes count from 0, and `labelDim` is {classes}")
    return int(float(label))


def read_image_map(path: str, classes: int | None, id_of: KeyReader) -> ImageMap:
    images: list[str] = []
    numbers = []
    for block in read_blocks(path):
        for number, text in enumerate(block.data.decode().split("\n"), block.line):
            if not text.strip():
                continue
            span = Span(path, number, 1, len(text), text)
            fields = [unquoted(field.strip()) for field in text.strip().split("\t")]
            if len(fields) not in (2, 3) or not all(fields):
                found = counted(sum(map(bool, fields)), "column")
                raise error(f"this line has {found}; 2 or 3 are needed, with one tab between", span, help=_LINE_FORM)
            *key, image, label = fields
            numbers.append((class_of(label, classes, span, _LINE_FORM), id_of(key, len(images), span), number))
            images.append(image.replace("\\", "/"))
    if not images:
        raise error(f"{path} lists no images", Span(path), help=_LINE_FORM)
    return ImageMap(path, images, *np.array(numbers, np.int64).T)


def unquoted(field: str) -> str:
    """As a spreadsheet quotes."""
    return inner[1].replace('""', '"') if (inner := _QUOTED.fullmatch(field)) else field


def read_labels(path: str) -> list[str]:
    """A label for each line that is not blank."""
    if not (labels := [text for _, text in filled_lines(path)]):
        raise error(f"{path} holds no labels", Span(path), help="write the name of each class on a line")
    return labels


def read_matrices(path: str, *names: str) -> list[np.ndarray]:
    """The numbers of these elements of an OpenCV storage file, flat."""
    with reading(path) as file:
        try:
            root = ElementTree.fromstring(file.read().lstrip())
        except (ElementTree.ParseError, LookupError, ValueError) as cause:
            line = cause.position[0] if isinstance(cause, ElementTree.ParseError) else 0
            raise error(f"{path} is not XML: {cause}", Span(path, line), help="write it with OpenCV") from None
    found = []
    for name in names:
        if (element := root.find(name)) is None:
            raise error(f"{path} has no element `{name}`", Span(path), help=f"it needs {', '.join(names)}")
        try:
            values = np.array(element.findtext("data", element.text or "").split(), np.float64)
        except ValueError:
            values = np.zeros(0)
        if not values.size or not np.isfinite(values).all():
            raise error(f"`{name}` of {path} must hold numbers, with blanks between", Span(path))
        found.append(values)
    return found
