"""The version, in a module that every layer may import. Raise it when an attack's results change."""

__version__ = "0.4.0"
