"""Wasserstein barycenters on the line, by congruent potentials on a wavelet sieve."""
