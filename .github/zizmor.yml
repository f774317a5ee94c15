rules:
  unpinned-uses:
    # The examples name tags, as users would. Everything that this repository runs is pinned.
    ignore:
      - accept-label.yml
      - every-suite.yml
      - hosted.yml
      - matrix.yml
      - monorepo.yml
      - no-account.yml
      - report-artifact.yml
  self-repository:
    # These test the checkout with `uses: ./`, the only form that actionlint and act know.
    ignore:
      - ci.yml
      - dogfood.yml
