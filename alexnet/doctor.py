"""`python -m alexnet.doctor`: whether this machine is ready to train, and what to mend if not."""

import subprocess
import textwrap
from pathlib import Path

from omegaconf import DictConfig

from alexnet import cli
from alexnet.diagnosis import checks
from alexnet.errors import UserError, require


def main(config: DictConfig) -> None:
    require(
        isinstance(config.timeout, int | float) and config.timeout > 0,
        "timeout must be a number of seconds, above 0.",
    )
    failed = []
    for name, check in checks(Path(str(config.data.cache_dir)), config.timeout):
        try:
            verdict, finding = "ok", check()
        except (UserError, OSError, RuntimeError, subprocess.TimeoutExpired) as error:
            verdict, finding = "FAILED", str(error)
            failed.append(name)
        print(f"{verdict:8}{name:14}{textwrap.indent(finding, 22 * ' ').lstrip()}", flush=True)
    require(not failed, f"These checks failed: {', '.join(failed)}.")


if __name__ == "__main__":
    cli.run(main, "doctor")
