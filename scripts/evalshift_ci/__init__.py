"""The mechanisms behind evalshift_action.py."""
