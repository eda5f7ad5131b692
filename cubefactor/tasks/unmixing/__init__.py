"""Finds, counts, maps and names the materials of a scene. docs/unmixing.md explains the method."""
