"""Plots, text summaries and HTML reports of results."""
