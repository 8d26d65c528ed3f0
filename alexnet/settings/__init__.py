"""The base of the config's dataclasses."""
