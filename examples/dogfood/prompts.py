GREET_PROMPT = "Greet {name} in one short sentence. Keep the tone {tone}."
