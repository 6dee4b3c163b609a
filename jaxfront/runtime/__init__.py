"""Threads, resource limits, JAX settings and atomic writes."""
