"""The `alexnet` command, which is also `python -m alexnet`."""

import sys
from importlib import import_module

import yaml

from alexnet import __version__
from alexnet.settings.fields import CONF

COMMANDS = (
    *("train", "compare", "prepare", "evaluate", "predict", "features", "visualize"),
    *("summary", "convert", "export", "benchmark", "reproduce", "doctor"),
)


def main() -> None:
    command = next((word for word in sys.argv[1:] if not word.startswith("-")), "help")
    if command == "help":
        print(f"alexnet {__version__}" if "--version" in sys.argv else _usage())
    elif command in COMMANDS:
        from alexnet.config import cli

        sys.argv.remove(command)
        module = import_module(f"alexnet.{command}")
        cli.run(module.main, command, getattr(module, "HOOKS", None))
    else:
        sys.exit(f"{_usage()}\n\nError: {command} is not one of these commands.")


def _usage() -> str:
    lines = ["Usage: alexnet COMMAND [KEY=VALUE ...]", ""]
    for command in COMMANDS:
        config = yaml.safe_load((CONF / f"{command}.yaml").read_text("utf-8"))
        lines.append(f"  {command:11}{config['hydra']['help']['header'].splitlines()[0]}")
    return "\n".join([*lines, "", "alexnet COMMAND --help shows its keys, with examples."])


if __name__ == "__main__":
    main()
