"""Reads manifests into requests. No I/O."""
