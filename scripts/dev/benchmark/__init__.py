"""The benchmark: each module but `jobs` and `metered` makes the tables of one section."""
