"""The base, the pairs, asking and scoring them, and the counts that the gate reads."""
