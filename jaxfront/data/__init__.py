"""Validation and encoding of user input, and passes over the validated rows."""
