"""Demographic parity by post-processing."""
