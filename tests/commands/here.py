"""A command in this process, for the tests in which starting one is not the point."""

import io
import logging
import os
import sys
from contextlib import ExitStack, chdir, redirect_stderr, redirect_stdout
from types import SimpleNamespace
from unittest.mock import patch

from alexnet.__main__ import main


def run_here(folder, *arguments, succeeds=True):
    """Run `alexnet <arguments>` in `folder`, and undo the settings that it makes for a process."""
    stdout, stderr, code = io.StringIO(), io.StringIO(), 0
    with ExitStack() as stack:
        for context in (
            *(chdir(folder), redirect_stdout(stdout), redirect_stderr(stderr)),
            *(
                patch("alexnet.config.cli.keep_freed_memory"),
                patch("alexnet.config.cli.configure_pillow"),
                patch("alexnet.config.cli.gc"),
            ),
            patch.dict(os.environ),
            patch.object(sys, "argv", ["alexnet", *map(str, arguments)]),
        ):
            stack.enter_context(context)
        for logger in (logging.root, logging.getLogger("alexnet")):
            stack.enter_context(patch.multiple(logger, handlers=[], propagate=True))
            stack.callback(logger.setLevel, logger.level)
        try:
            main()
        except SystemExit as stop:
            code = stop.code
    said = stderr.getvalue() + (code if isinstance(code, str) else "")
    assert (not code) == succeeds, said
    return SimpleNamespace(stdout=stdout.getvalue(), stderr=said)
