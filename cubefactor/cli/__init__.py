"""Parses the command line, calls the pipeline, prints."""
