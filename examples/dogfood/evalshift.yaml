# What .github/workflows/dogfood.yml runs on real models. It is tiny because each call is paid for.
version: 1
project: evalshift/dogfood

prompts:
  - id: greet
    detection: python_string
    path: prompts.py
    variable: GREET_PROMPT
    variables: [name, tone]

defaults:
  source_model: gemini-2.5-flash
  target_model: gemini-2.5-pro
  concurrency: 4
  cache: true

evaluators:
  structural:
    - {type: length, min_chars: 5, max_chars: 200}
