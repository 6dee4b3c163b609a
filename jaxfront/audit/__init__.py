"""Measuring the predictions of any model by group, with confidence intervals."""
