"""Puts the chart and the compiled C parts inside the package."""

import platform
import runpy
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class BundleHook(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        root = Path(self.root)
        self._scratch = Path(tempfile.mkdtemp())
        if version == "editable":
            files = root / "src/gpuslice/bundle/files"
            files.mkdir(exist_ok=True)
            (files / "chart").unlink(missing_ok=True)
            (files / "chart").symlink_to("../../../../charts/gpuslice")
        else:
            files = self._scratch
            shutil.copytree(root / "charts/gpuslice", files / "chart")
            build_data["force_include"][str(files)] = "gpuslice/bundle/files"
        # The C parts load into Linux containers. Elsewhere the package still gives `status` and `simulate`.
        if sys.platform == "linux":
            native = runpy.run_path(str(root / "native/build.py"))
            for part in native["PARTS"]:
                native["build"](part, files / part)
            build_data["pure_python"] = False
            build_data["tag"] = f"py3-none-manylinux_{native['GLIBC'].replace('.', '_')}_{platform.machine()}"

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        shutil.rmtree(self._scratch)
