"""How a command's help is laid out, and what the shell is offered on Tab."""

from __future__ import annotations

from typing import Any

from typer.core import TyperCommand

WHERE = "Where to run"  # the heading of the flags that every measuring command shares
_NARROW = 76


class Command(TyperCommand):
    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections: dict[str, list[tuple[str, str]]] = {"Arguments": [], "Options": []}
        for param in self.get_params(ctx):
            if not (row := param.get_help_record(ctx)):
                continue
            if param.param_type_name == "argument":  # without its Python type, which typer adds
                sections["Arguments"].append((param.metavar or row[0], row[1]))
            else:
                sections.setdefault(getattr(param, "rich_help_panel", None) or "Options", []).append(row)
        for heading, rows in sections.items():
            if rows:
                with formatter.section(heading):
                    # On a narrow terminal the text goes under its flag, not into a sliver beside it.
                    formatter.write_dl(rows, col_max=2 if formatter.width < _NARROW else 30)


def benchmark_names(incomplete: str) -> list[str]:
    """With none to offer, the shell completes a file's name."""
    from benchhound.plan.catalogue import built_in

    return sorted({spec.name for spec in built_in() if spec.name.startswith(incomplete)})
