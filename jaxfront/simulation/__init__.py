"""Populations, and the effect of sampling error on the frontier."""
