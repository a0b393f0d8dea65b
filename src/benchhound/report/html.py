"""Self-contained HTML: no script, no network use, and all text escaped."""

from __future__ import annotations

import time
from typing import Any

import jinja2

from benchhound.judge.verdict import RunVerdict, verdict_of
from benchhound.report import words
from benchhound.store.run_directory import Manifest


def render(template: str, **values: Any) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("benchhound.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return words.plain(environment.get_template(template).render(words=words, **values))


def run_report(manifest: Manifest, verdict: RunVerdict) -> str:
    when = time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(manifest.created))
    return render("run.html", manifest=manifest, run=verdict, when=when, verdict_of=verdict_of)
