"""Sidecar injection at pod admission."""
