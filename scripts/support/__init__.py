"""What the entry scripts share. Nothing here imports them."""
