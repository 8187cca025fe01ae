"""The parts of check_alerts.py."""
