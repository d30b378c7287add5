"""Replays a trace through the production placement code."""
