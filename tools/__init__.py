"""The demo and the GPU check, which `./dev` runs. Not part of the package."""
