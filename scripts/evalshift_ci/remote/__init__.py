"""JSON requests, and the replies of GitHub and hosted EvalShift as values."""
