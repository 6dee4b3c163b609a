"""Monte Carlo for the repair to demographic parity, against a population whose true fair map is known."""
