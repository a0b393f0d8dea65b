"""The flags that say where to run, which are the same in every command that measures."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from benchhound.store.where import SILENCE_SECONDS, Where


def read(
    hosts: Annotated[
        str | None, Option("-l", "--hosts", metavar="NODES", help="Run over SSH on these: 'gpu[01-64],login'.")
    ] = None,
    inventory: Annotated[
        Path | None,
        Option("-f", "--inventory", metavar="FILE", help="An Ansible inventory or a host file. -l picks from it."),
    ] = None,
    python: Annotated[
        str | None,
        Option(
            metavar="PATH", help="The interpreter or environment to measure [default: this one, or a node's python3]"
        ),
    ] = None,
    ssh_config: Annotated[Path | None, Option(metavar="FILE", help="In place of ~/.ssh/config.")] = None,
    host_username: Annotated[str | None, Option(metavar="NAME", help="Log in as this user.")] = None,
    private_key: Annotated[Path | None, Option(metavar="FILE", help="Log in with this key.")] = None,
    host_password: Annotated[
        str | None, Option(metavar="TEXT", help="Or the key's passphrase. Safer in $BENCHHOUND_HOST_PASSWORD.")
    ] = None,
    host_timeout: Annotated[
        float, Option(metavar="SECONDS", help="A node silent for this long is lost.")
    ] = SILENCE_SECONDS,
) -> Where:
    from benchhound.plan import where as checked

    variable = checked.password_variable()
    where = checked.over_ssh(
        hosts, inventory, ssh_config=ssh_config, user=host_username, key=private_key, password=host_password or variable
    )
    return checked.with_python(checked.with_silence(where, host_timeout), python)


def flags(command: Callable[..., None]) -> Callable[..., None]:
    """Puts the flags of `read` in the place of the command's keyword `where`, which is given what they say."""
    shared = inspect.signature(read, eval_str=True).parameters
    spliced = []
    for name, own in inspect.signature(command, eval_str=True).parameters.items():
        spliced += [each.replace(kind=own.kind) for each in shared.values()] if name == "where" else [own]

    @functools.wraps(command)
    def with_where(**given: Any) -> None:
        where = read(**{name: given.pop(name) for name in shared})
        command(**given, where=where)

    with_where.__signature__ = inspect.Signature(spliced)  # type: ignore[attr-defined]
    with_where.__annotations__ = {each.name: each.annotation for each in spliced}
    return with_where
