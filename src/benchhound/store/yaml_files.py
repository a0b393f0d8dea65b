"""Reads users' YAML as plain data, within limits that a few lines of aliases cannot get round."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

import yaml

from benchhound.errors import InputError
from benchhound.store.results import open_text

MOST_CHARACTERS = 1 << 20
MOST_DEPTH = 32
MOST_VALUES = 100_000  # once every alias is written out

_TAG = "tag:yaml.org,2002:"


class _Refused(yaml.MarkedYAMLError):
    """Valid YAML, but beyond a limit."""


class _Loader(yaml.SafeLoader):
    depth = 0

    def compose_node(self, parent: yaml.Node | None, index: Any) -> yaml.Node:
        self.depth += 1
        if self.depth > MOST_DEPTH:
            raise _Refused(problem=f"nests more than {MOST_DEPTH} deep", problem_mark=self.get_mark())
        node = super().compose_node(parent, index)
        self.depth -= 1
        return node

    def construct_document(self, node: yaml.Node) -> Any:
        _measure(node, {}, 1)
        return super().construct_document(node)

    def construct_number(self, node: yaml.ScalarNode) -> Any:
        if ":" in node.value:  # a range such as 1:8, which YAML 1.1 reads in base 60
            return node.value
        return self.construct_yaml_int(node) if node.tag.endswith("int") else self.construct_yaml_float(node)


_Loader.add_constructor(f"{_TAG}int", _Loader.construct_number)
_Loader.add_constructor(f"{_TAG}float", _Loader.construct_number)
_Loader.add_constructor(f"{_TAG}timestamp", lambda _, node: node.value)
_Loader.add_implicit_resolver(f"{_TAG}float", re.compile(r"[-+]?\d+(\.\d*)?[eE][-+]?\d+$"), "-+0123456789")


def read(path: Path, kind: str, advice: str = "") -> Any:
    """`kind` is what the file should be, as in "a rule file". `advice` follows a syntax error."""
    with open_text(path) as file:
        return parse(file.read(MOST_CHARACTERS + 1), str(path), kind, advice)


def parse(text: str, source: str, kind: str, advice: str = "") -> Any:
    if len(text) > MOST_CHARACTERS:
        raise InputError(f"{source} is over 1 MiB, too large for {kind}. Is it the right file?")
    try:
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        where = source + (f":{error.problem_mark.line + 1}" if error.problem_mark else "")
        if isinstance(error, _Refused):
            raise InputError(f"{where} {error.problem}, which {kind} may not.") from None
        raise InputError(f"{where} is not valid YAML: {error.problem}. {advice}".rstrip()) from None
    except (yaml.YAMLError, ValueError, LookupError, TypeError) as error:  # the last three from a tag such as !!int
        raise InputError(f"{source} is not valid YAML: {str(error).splitlines()[0]}.") from None


def _measure(node: yaml.Node, known: dict[int, tuple[int, int]], depth: int) -> tuple[int, int]:
    """How many values a node holds and how deep they go, without writing its aliases out."""
    if id(node) not in known and depth <= MOST_DEPTH:
        children = node.value if isinstance(node, yaml.SequenceNode) else []
        if isinstance(node, yaml.MappingNode):
            _refuse_repeated_keys(node)
            children = [each for pair in node.value for each in pair]
        sizes = [_measure(child, known, depth + 1) for child in children]
        own = 1 + (len(node.value) // 100 if isinstance(node, yaml.ScalarNode) else 0)
        known[id(node)] = own + sum(count for count, _ in sizes), 1 + max((height for _, height in sizes), default=0)
    count, height = known.get(id(node), (1, 1))
    if depth + height - 1 > MOST_DEPTH:
        raise _Refused(problem=f"nests more than {MOST_DEPTH} deep through its aliases", problem_mark=node.start_mark)
    if count > MOST_VALUES:
        raise _Refused(problem=f"expands to more than {MOST_VALUES:,} values", problem_mark=node.start_mark)
    return count, height


def _refuse_repeated_keys(node: yaml.MappingNode) -> None:
    """YAML lets the later of two like keys win, which would drop a rule or a benchmark unseen."""
    seen = set()
    for key, _ in node.value:
        if isinstance(key, yaml.ScalarNode) and key.tag != f"{_TAG}merge":
            if key.value in seen:
                raise yaml.MarkedYAMLError(problem=f"'{key.value}' appears twice", problem_mark=key.start_mark)
            seen.add(key.value)
