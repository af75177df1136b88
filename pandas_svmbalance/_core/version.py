"""The release. pyproject.toml reads it from here."""

__version__ = "0.7.0"
