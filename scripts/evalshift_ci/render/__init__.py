"""Results as text. Pure."""
