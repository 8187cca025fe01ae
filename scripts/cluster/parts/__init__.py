"""The parts of the scenario, which scenario.py names and orders."""
