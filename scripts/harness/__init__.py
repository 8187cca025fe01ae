"""Runs real brokers and programs for the checks in this folder."""
