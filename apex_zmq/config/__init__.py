"""The typed settings, and how they are read from YAML. Nothing here imports torch."""
