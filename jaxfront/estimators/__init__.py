"""The entry points that validate input and select a model, and the scikit-learn estimators."""
