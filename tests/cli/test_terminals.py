"""Narrow terminals, logs, colour and the shell's Tab key."""

import contextlib
import os
import pty
import re
import subprocess
import sys
from pathlib import Path

import pytest
from support import scenes
from support.cli import require

COLOUR = re.compile(r"\x1b\[(\d+;)*(3|4|9)\d[\d;]*m")
CODE = re.compile(r"\x1b\[[\d;?]*[A-Za-z]")
RUN = ("run", "--command", "echo 12345")


@pytest.fixture(autouse=True)
def plain_environment(hound):
    for name in ("NO_COLOR", "FORCE_COLOR", "TTY_COMPATIBLE", "TTY_INTERACTIVE"):
        hound.env.pop(name, None)
    hound.env |= {"TERM": "xterm", "COLUMNS": "60", "HOME": str(hound.folder)}


def on_a_terminal(hound, *arguments, **env):
    screen, terminal = pty.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal)
    shown = b""
    with subprocess.Popen([*hound.argv, *arguments], cwd=hound.folder, env=hound.env | env, **streams):
        os.close(terminal)
        with contextlib.suppress(OSError):  # how Linux says that the other end has closed
            while chunk := os.read(screen, 65536):
                shown += chunk
    os.close(screen)
    return shown.decode().replace("\r\n", "\n")


def test_no_color_is_obeyed(hound):
    assert COLOUR.search(on_a_terminal(hound, *RUN))
    plain = on_a_terminal(hound, *RUN, NO_COLOR="1")
    assert "PASS" in plain
    assert not COLOUR.search(plain)


@pytest.mark.parametrize("env", [{}, {"FORCE_COLOR": "1"}])
def test_a_log_says_what_starts_and_is_never_redrawn(hound, env):
    result = hound(*RUN, env=env)
    log = result.stderr + result.stdout
    assert "started command on CPU\n" in log
    assert {code[-1] for code in CODE.findall(log)} == ({"m"} if env else set())


@pytest.mark.parametrize(
    ("arguments", "whole"),
    [
        ("check --help", "$BENCHHOUND_HOST_PASSWORD"),
        ("list", "computation-communication-overlap"),
        ("summary fleet.jsonl", "gpu0_to_gpu1_write_by_sm_bw"),
    ],
)
def test_tables_fit_sixty_columns_with_their_words_whole(hound, arguments, whole):
    scenes.fleet_file(hound.folder / "fleet.jsonl", 4)
    shown = CODE.sub("", on_a_terminal(hound, *arguments.split()))
    assert whole in shown
    assert "…" not in shown
    # Commands and sentences are left to the terminal, so that they can be copied.
    assert [line for line in shown.splitlines() if len(line) > 60 and "  " in line.strip()] == []


def test_tab_in_bash(hound):
    script = """
        benchhound --install-completion > /dev/null
        source ~/.bashrc
        function=$(complete -p benchhound | sed 's/.*-F //; s/ .*//')
        for typed in 'check --lev' 'run gpu-b'; do
            COMP_WORDS=(benchhound $typed) COMP_CWORD=$(wc -w <<< "$typed")
            $function benchhound
            echo "${COMPREPLY[@]}"
        done
    """
    env = hound.env | {"PATH": f"{Path(sys.executable).parent}:{hound.env['PATH']}"}
    done = subprocess.run([require("bash"), "-c", script], cwd=hound.folder, env=env, capture_output=True, text=True)
    assert done.stdout.splitlines() == ["--level", "gpu-burn"], done.stderr
