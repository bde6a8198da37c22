"""YAML to frozen, typed values."""
