"""Stand-ins for what a job talks to, on loopback. The demo and the benchmark use them too."""
