"""Fair regression on JAX: the fairness-accuracy frontier and demographic parity by post-processing."""

import lazy_loader

from jaxfront.runtime import fork as _fork  # noqa: F401 (its hook must be in place before any fork)

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
