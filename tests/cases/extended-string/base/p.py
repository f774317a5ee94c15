P = "Be {message}"
