"""Tries discovery and the limiter on a real GPU. Standard library only, apart from the PyTorch job."""
