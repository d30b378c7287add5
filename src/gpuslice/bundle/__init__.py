"""Where the files that ship inside the package are. The build back end puts them there."""

from pathlib import Path

_FILES = Path(__file__).parent / "files"

CHART = _FILES / "chart"
LIMITER = _FILES / "limiter" / "libgpuslice.so"
SIMDRIVER = _FILES / "simdriver"
