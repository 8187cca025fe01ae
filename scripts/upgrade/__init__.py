"""The parts of check_upgrade.py."""
