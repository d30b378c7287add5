"""Turns watches of the API server into a live ledger."""
