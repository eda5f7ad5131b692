"""The one schema behind flags, configuration files and functions. It imports nothing heavy, so `--help` is quick."""
