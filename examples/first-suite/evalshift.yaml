prompts:
  - {id: triage, path: triage.txt}
defaults:
  source_model: openai/gpt-4o-mini
suites:
  tickets: {path: tickets.yaml}
