"""Reads a SuperBench rule file as plain data."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import yaml

from benchhound.errors import InputError
from benchhound.store.results import open_text

_MOST_CHARACTERS = 1 << 20
_MERGE = "tag:yaml.org,2002:merge"


class _Loader(yaml.SafeLoader):
    def flatten_mapping(self, node: yaml.MappingNode) -> None:
        # YAML lets the later of two like keys win, which would drop a rule unseen.
        seen = set()
        for key, _ in node.value:
            if key.tag != _MERGE and _identity(key) in seen:
                raise yaml.MarkedYAMLError(problem=f"'{key.value}' appears twice", problem_mark=key.start_mark)
            seen.add(_identity(key))
        super().flatten_mapping(node)
        # Merges of merges would otherwise grow exponentially.
        node.value = list({_identity(key): (key, value) for key, value in node.value}.values())


def _identity(key: yaml.Node) -> object:
    return key.value if isinstance(key, yaml.ScalarNode) else id(key)


def read(path: Path) -> dict[str, Any]:
    """The rules by name, in the file's order."""
    with open_text(path) as file:
        text = file.read(_MOST_CHARACTERS + 1)
    if len(text) > _MOST_CHARACTERS:
        raise InputError(f"{path} is over 1 MiB, too large for a rule file. Is it the results?")
    try:
        rules = yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f":{error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{path}{line} is not valid YAML: {error.problem}. Criteria with ': ' need quotes.") from None
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid YAML: {str(error).splitlines()[0]}.") from None
    for key in ("superbench", "rules"):
        rules = rules.get(key) if isinstance(rules, dict) else None
    if not isinstance(rules, dict) or not rules:
        raise InputError(f"{path} has no rules. They go under `superbench:`, then `rules:`, each under its name.")
    return {str(name): rule for name, rule in rules.items()}
