"""One package for each kind of model. Each implements `jaxfront.frontier.model_path.ModelPath`."""
