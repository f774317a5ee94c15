# A search over a shop's help articles. It needs no model and no key.
# To see a regression, make `weight` in search.py return 1, and run:
#   evalshift-action --config examples/retrieval/evalshift.yaml
prompts:
  - id: search
    command: python3 ask.py
