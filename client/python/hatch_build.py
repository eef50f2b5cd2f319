"""Generates the messages when the wheel is built, so that they cannot lag behind the protos."""

import importlib.metadata
import subprocess
import sys
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class GenerateMessages(BuildHookInterface):  # type: ignore[misc]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        subprocess.run([sys.executable, Path(self.root) / "generate_messages.py"], check=True)
        # Generated code refuses a runtime that is older than its generator.
        needs = importlib.metadata.requires("grpcio-tools") or []
        build_data["dependencies"] += [need for need in needs if need.startswith("protobuf")]
