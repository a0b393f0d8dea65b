"""The one way `--json` is printed."""

from __future__ import annotations

import json
from typing import Any

from benchhound.record import SCHEMA


def print_json(fields: dict[str, Any]) -> None:
    print(json.dumps({"schema": SCHEMA, **fields}, indent=2, allow_nan=False))
