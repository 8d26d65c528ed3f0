"""`python -m alexnet.doctor`: whether this machine is ready to train, and what to mend if not."""

import subprocess
import textwrap
from pathlib import Path
from typing import Annotated

from omegaconf import DictConfig
from pydantic import Field

from alexnet.config import cli
from alexnet.errors import UserError, require
from alexnet.reports.diagnosis import checks
from alexnet.settings.fields import Number, settings


@settings
class DoctorConfig:
    timeout: Annotated[Number, Field(gt=0, le=10**6)]


def main(raw: DictConfig) -> None:
    config, failed = cli.structured(DoctorConfig, raw), []
    for name, check in checks(Path(str(raw.data.cache_dir)), config.timeout):
        try:
            verdict, finding = "ok", check()
        except (UserError, OSError, RuntimeError, subprocess.TimeoutExpired) as error:
            verdict, finding = "FAILED", str(error)
            failed.append(name)
        print(f"{verdict:8}{name:14}{textwrap.indent(finding, 22 * ' ').lstrip()}", flush=True)
    require(not failed, f"These checks failed: {', '.join(failed)}.")


if __name__ == "__main__":
    cli.run(main, "doctor")
