"""`benchhound sb`, called in the test's own process."""

import contextlib
import io
import signal
from unittest import mock

from benchhound import cli
from support.cli import Result


def benchhound(*arguments):
    handlers = {number: signal.getsignal(number) for number in (signal.SIGTERM, signal.SIGHUP)}
    stdout, stderr = io.StringIO(), io.StringIO()
    with (
        mock.patch("sys.argv", ["benchhound", *map(str, arguments)]),
        contextlib.redirect_stdout(stdout),
        contextlib.redirect_stderr(stderr),
    ):
        try:
            cli.main()
        except SystemExit as ending:
            status = ending.code
        finally:
            for number, handler in handlers.items():
                signal.signal(number, handler)
    return Result(status, stdout.getvalue(), stderr.getvalue())


def sb(*arguments):
    return benchhound("sb", *arguments)
