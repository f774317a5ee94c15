"""The team's files as one typed project: config, prompts, examples and checks."""
