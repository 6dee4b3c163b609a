"""Inference on the frontier of any kind of model. It sees a model only through `ModelPath` and `GridFit`."""
