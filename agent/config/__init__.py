"""Defines and reads the config file.

Start with `schema.py`, which has every key with its type, default and checks. `reader.py` parses
the YAML and words the errors. A new key also belongs in docs/configuration.md and
config.example.yaml.
"""
