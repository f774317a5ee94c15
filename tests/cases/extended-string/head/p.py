P = "Be {message}"
P += " BREAK"
