"""Compiles definitions.py into the wheel, for every instruction set of this architecture."""

import platform
from pathlib import Path
from tempfile import TemporaryDirectory

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

import tvmop


class CompiledOps(BuildHookInterface):
    def initialize(self, version, build_data):
        self.output = TemporaryDirectory()
        tvmop.build(Path(self.root, "definitions.py"), self.output.name, isa="all")
        build_data["force_include"][self.output.name] = "my_ops/library"
        build_data.update(pure_python=False, tag=f"py3-none-linux_{platform.machine()}")

    def finalize(self, version, build_data, artifact_path):
        self.output.cleanup()
