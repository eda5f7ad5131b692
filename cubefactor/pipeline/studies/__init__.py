"""The papers' experiments. Each module has `study(data, settings)`, which returns a NamedTuple of tidy tables."""
