"""Puts the `ringlab` program that `RINGLAB_WHEEL_BINARY` names into the wheel. It carries the libraries and presets."""

import os
import sysconfig
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class CarryBinary(BuildHookInterface[Any]):
    """Leaves the wheel pure where no program is named."""

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        binary = os.environ.get("RINGLAB_WHEEL_BINARY")
        if not binary:
            return
        if not (os.path.isfile(binary) and os.access(binary, os.X_OK)):
            raise FileNotFoundError(f"RINGLAB_WHEEL_BINARY={binary} is not a program")
        build_data["shared_scripts"][os.path.abspath(binary)] = "ringlab"
        build_data["pure_python"] = False
        build_data["tag"] = f"py3-none-{sysconfig.get_platform().replace('-', '_')}"
