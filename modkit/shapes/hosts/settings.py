"""The checker's settings in mypy's configuration file, which every host reads alike."""

import configparser
import os
import tomllib

_NAMES = ("mypy.ini", ".mypy.ini", "pyproject.toml", "setup.cfg")
"""In the order in which mypy tries them."""


def sizes_in(config: str) -> str | None:
    """The file that ``sizes`` names under ``[modkit]``, or ``[tool.modkit]`` in a TOML file.

    Raises ValueError if the configuration cannot be read.
    """
    try:
        with open(config, encoding="utf-8-sig") as file:
            if config.endswith(".toml"):
                sizes = tomllib.loads(file.read()).get("tool", {}).get("modkit", {}).get("sizes")
            else:
                parser = configparser.RawConfigParser()
                parser.read_file(file)
                sizes = parser.get("modkit", "sizes", fallback=None)
    except (OSError, ValueError, configparser.Error) as error:
        raise ValueError(f"{config} cannot be read: {error}") from None
    if not sizes:
        return None
    return os.path.join(os.path.dirname(config), os.path.expanduser(str(sizes)))


def sizes_for(folder: str) -> str | None:
    """The sizes that a configuration file in this folder names."""
    configs = filter(os.path.isfile, (os.path.join(folder, name) for name in _NAMES))
    return next(filter(None, map(sizes_in, configs)), None)
