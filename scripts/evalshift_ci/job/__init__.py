"""What was asked: inputs, event, config, suites and changed paths."""
