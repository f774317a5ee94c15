"""What the tests share, beyond the loopback servers."""
