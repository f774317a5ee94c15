prompts:
  - id: support
    detection: manual
    content: |
      You answer customers of an outdoor shop.
      End with the help article that applies, as in [HELP-12].
      Customer: {message}
defaults: # one model, so source and target are the same
  source_model: openai/gpt-4o-mini
  target_model: openai/gpt-4o-mini
evaluators:
  structural:
    - {type: regex, pattern: '\[HELP-\d+\]'}
