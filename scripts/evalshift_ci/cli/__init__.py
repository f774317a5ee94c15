"""The evalshift CLI: its install, its process, its files and the answers it got."""
