"""The clauses that `cli_contract` holds a release of the CLI to."""
