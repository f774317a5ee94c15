name: EvalShift
description: Runs your LLM golden suite on each pull request and blocks the merge on a regression.
author: EvalShift
branding:
  icon: bar-chart-2
  color: purple

inputs:
  token:
    description: >-
      Hosted EvalShift API key (`es_...`), from a secret. Required unless `hosted` is false.
    default: ""
  hosted:
    description: >-
      Whether to push the run to hosted EvalShift. With false, the job needs no account.
    default: "true"
  host:
    description: >-
      Base URL of the hosted API.
    default: "https://api.evalshift.dev"
  config:
    description: >-
      Path of the config, from the repository root.
    default: "evalshift.yaml"
  suite:
    description: >-
      Path of a suite that is not wired under `suites:`. With neither this nor `suite-name`,
      `golden.jsonl` at the root or beside the config, else the only suite that is wired.
    default: ""
  suite-name:
    description: >-
      Keys under `suites:` to run: one, a list (commas or lines), or `*` for all. Not together
      with `suite`.
    default: ""
  paths:
    description: >-
      `auto`, globs, or both, one per line. A pull request is skipped if it changes no matching
      file and none that the config names.
    default: ""
  evalshift-version:
    description: >-
      Exact version of the CLI, 0.14.0 or later.
    default: "1.6.1"
  extra-packages:
    description: >-
      Packages to install beside the CLI, one per line, such as `google-auth` for Vertex AI.
    default: ""
  python-version:
    description: >-
      Python for the action and the CLI, which need 3.14. A value from 3.11 to 3.13 gets 3.14. The
      job's own Python is not changed.
    default: "3.14"
  fail-on:
    description: >-
      What fails the job: `policy`, `regression`, `any-slice-regression` or `never`.
    default: "policy"
  max-error-rate:
    description: >-
      Largest share of a model's calls, or of a blocking check's scores, that may give no
      result. Above it the run could not be evaluated.
    default: "0.05"
  compare-base:
    description: >-
      Whether a pull request's answers are compared with its base's.
    default: "true"
  max-drop:
    description: >-
      How far the pass rate may fall against the base, as a share of the compared examples.
    default: "0.05"
  min-pass-rate:
    description: >-
      Least share of the answers that must pass each blocking pass/fail check. When empty, only a
      prompt with no base has a floor, of one half.
    default: ""
  recheck:
    description: >-
      Whether examples that may have failed by chance are asked again before they block a merge.
    default: "true"
  accept-label:
    description: >-
      Label by which someone with write access accepts a commit's regression against the base.
      Off when empty.
    default: ""
  stall-minutes:
    description: >-
      Minutes with no call finished, as under a rate limit, after which the run is stopped.
    default: "10"
  require-policy:
    description: >-
      Whether a run with no `migration_policy` fails the job, under `fail-on: policy`.
    default: "false"
  require-verdict:
    description: >-
      Whether an undecided run fails the job, under `fail-on: policy`.
    default: "false"
  branch:
    description: >-
      Branch recorded on the hosted run. Detected when empty.
    default: ""
  base-branch:
    description: >-
      Branch whose latest compatible run is the baseline. Detected when empty.
    default: ""
  create-project:
    description: >-
      Whether the push may create a missing hosted project.
    default: "true"
  name:
    description: >-
      A name for this job's status and row, for jobs that nothing else tells apart.
    default: ""
  comment:
    description: >-
      Whether this job writes its report in the pull request's comment.
    default: "true"
  show-examples:
    description: >-
      Whether the report shows inputs, outputs and error texts: `true`, `false`, or `auto` for
      private repositories only.
    default: "auto"
  cache:
    description: >-
      Whether answers are replayed between pushes to one pull request: `true`, `false`, or `auto`
      for all but an endpoint on the runner.
    default: "auto"
  github-token:
    description: >-
      Token for the comment, the statuses, `paths` and fetching the base.
    default: ${{ github.token }}
  repo-private:
    description: >-
      Whether the repository is private, for the plan preflight and `show-examples`.
    default: ${{ github.event.repository.private }}

outputs:
  conclusion:
    description: >-
      `success` or `failure`, after `fail-on`; the worst of all suites.
    value: ${{ steps.abandon.outputs.conclusion || steps.run.outputs.conclusion || steps.prepare.outputs.conclusion }}
  verdict:
    description: >-
      `pass`, `conditional_pass`, `inconclusive`, `fail`, `error` (could not evaluate) or
      `skipped`; the worst of all suites.
    value: ${{ steps.abandon.outputs.verdict || steps.run.outputs.verdict || steps.prepare.outputs.verdict }}
  regression_count:
    description: >-
      Regressions in the hosted diff, or else examples worse than on the base, summed over the
      suites. Empty when a diff was unavailable.
    value: ${{ steps.abandon.outputs.regression_count || steps.run.outputs.regression_count || steps.prepare.outputs.regression_count }}
  run_url:
    description: >-
      URL of the hosted run, for the first failing suite or else the first.
    value: ${{ steps.abandon.outputs.run_url || steps.run.outputs.run_url || steps.prepare.outputs.run_url }}
  diff_url:
    description: >-
      URL of that run's diff against its baseline; empty with no baseline.
    value: ${{ steps.abandon.outputs.diff_url || steps.run.outputs.diff_url || steps.prepare.outputs.diff_url }}
  run_id:
    description: >-
      That run's hosted id.
    value: ${{ steps.abandon.outputs.run_id || steps.run.outputs.run_id || steps.prepare.outputs.run_id }}
  cost_usd:
    description: >-
      Dollars spent on live calls, those of judges included.
    value: ${{ steps.abandon.outputs.cost_usd || steps.run.outputs.cost_usd || steps.prepare.outputs.cost_usd }}
  report_path:
    description: >-
      Path of each suite's `report.html`, one per line, ready for `actions/upload-artifact`.
    value: ${{ steps.abandon.outputs.report_path || steps.run.outputs.report_path || steps.prepare.outputs.report_path }}
  results:
    description: >-
      JSON list with one entry per suite: `suite`, `verdict`, `conclusion`, `reason`,
      `regression_count`, `cost_usd`, `run_id`, `run_url`, `diff_url`, `report_path` and
      `comparisons`.
    value: ${{ steps.abandon.outputs.results || steps.run.outputs.results || steps.prepare.outputs.results }}

runs:
  using: composite
  steps:
    - name: Find Python
      id: python
      uses: actions/setup-python@5fda3b95a4ea91299a34e894583c3862153e4b97 # v7.0.0
      with:
        # This Python is the action's alone, so a workflow that names an older one can go on.
        python-version: >-
          ${{ (startsWith(inputs.python-version, '3.11') || startsWith(inputs.python-version, '3.12')
          || startsWith(inputs.python-version, '3.13')) && '3.14' || inputs.python-version }}
        update-environment: false

    # A composite action passes no input by itself, and its file may hold no YAML anchors,
    # so each helper step lists them all.
    - name: Check the inputs
      id: prepare
      shell: bash
      run: source "$GITHUB_ACTION_PATH/scripts/launch.sh" prepare
      env:
        EVALSHIFT_ACTION_PYTHON: ${{ steps.python.outputs.python-path }}
        EVALSHIFT_ACTION_MATRIX: ${{ toJSON(matrix) }}
        INPUT_TOKEN: ${{ inputs.token }}
        INPUT_HOSTED: ${{ inputs.hosted }}
        INPUT_HOST: ${{ inputs.host }}
        INPUT_CONFIG: ${{ inputs.config }}
        INPUT_SUITE: ${{ inputs.suite }}
        INPUT_SUITE_NAME: ${{ inputs.suite-name }}
        INPUT_PATHS: ${{ inputs.paths }}
        INPUT_EVALSHIFT_VERSION: ${{ inputs.evalshift-version }}
        INPUT_EXTRA_PACKAGES: ${{ inputs.extra-packages }}
        INPUT_PYTHON_VERSION: ${{ inputs.python-version }}
        INPUT_FAIL_ON: ${{ inputs.fail-on }}
        INPUT_MAX_ERROR_RATE: ${{ inputs.max-error-rate }}
        INPUT_COMPARE_BASE: ${{ inputs.compare-base }}
        INPUT_MAX_DROP: ${{ inputs.max-drop }}
        INPUT_MIN_PASS_RATE: ${{ inputs.min-pass-rate }}
        INPUT_RECHECK: ${{ inputs.recheck }}
        INPUT_ACCEPT_LABEL: ${{ inputs.accept-label }}
        INPUT_STALL_MINUTES: ${{ inputs.stall-minutes }}
        INPUT_REQUIRE_POLICY: ${{ inputs.require-policy }}
        INPUT_REQUIRE_VERDICT: ${{ inputs.require-verdict }}
        INPUT_BRANCH: ${{ inputs.branch }}
        INPUT_BASE_BRANCH: ${{ inputs.base-branch }}
        INPUT_CREATE_PROJECT: ${{ inputs.create-project }}
        INPUT_NAME: ${{ inputs.name }}
        INPUT_COMMENT: ${{ inputs.comment }}
        INPUT_SHOW_EXAMPLES: ${{ inputs.show-examples }}
        INPUT_CACHE: ${{ inputs.cache }}
        INPUT_GITHUB_TOKEN: ${{ inputs.github-token }}
        INPUT_REPO_PRIVATE: ${{ inputs.repo-private }}

    - name: Restore the CLI
      if: steps.prepare.outputs.cli-key != ''
      continue-on-error: true
      uses: actions/cache/restore@27d5ce7f107fe9357f9df03efb73ab90386fccae # v5.0.5
      with:
        path: ${{ steps.prepare.outputs.cli-path }}
        key: ${{ steps.prepare.outputs.cli-key }}
        restore-keys: ${{ steps.prepare.outputs.cli-prefix }}

    - name: Restore this pull request's responses
      if: steps.prepare.outputs.responses-prefix != ''
      continue-on-error: true
      uses: actions/cache/restore@27d5ce7f107fe9357f9df03efb73ab90386fccae # v5.0.5
      with:
        path: ${{ steps.prepare.outputs.responses-path }}
        key: ${{ steps.prepare.outputs.responses-key }}
        restore-keys: ${{ steps.prepare.outputs.responses-prefix }}

    - name: Run the suites
      id: run
      if: steps.prepare.outputs.cli-key != ''
      shell: bash
      run: source "$GITHUB_ACTION_PATH/scripts/launch.sh" run
      env:
        EVALSHIFT_ACTION_PYTHON: ${{ steps.python.outputs.python-path }}
        EVALSHIFT_ACTION_MATRIX: ${{ toJSON(matrix) }}
        INPUT_TOKEN: ${{ inputs.token }}
        INPUT_HOSTED: ${{ inputs.hosted }}
        INPUT_HOST: ${{ inputs.host }}
        INPUT_CONFIG: ${{ inputs.config }}
        INPUT_SUITE: ${{ inputs.suite }}
        INPUT_SUITE_NAME: ${{ inputs.suite-name }}
        INPUT_PATHS: ${{ inputs.paths }}
        INPUT_EVALSHIFT_VERSION: ${{ inputs.evalshift-version }}
        INPUT_EXTRA_PACKAGES: ${{ inputs.extra-packages }}
        INPUT_PYTHON_VERSION: ${{ inputs.python-version }}
        INPUT_FAIL_ON: ${{ inputs.fail-on }}
        INPUT_MAX_ERROR_RATE: ${{ inputs.max-error-rate }}
        INPUT_COMPARE_BASE: ${{ inputs.compare-base }}
        INPUT_MAX_DROP: ${{ inputs.max-drop }}
        INPUT_MIN_PASS_RATE: ${{ inputs.min-pass-rate }}
        INPUT_RECHECK: ${{ inputs.recheck }}
        INPUT_ACCEPT_LABEL: ${{ inputs.accept-label }}
        INPUT_STALL_MINUTES: ${{ inputs.stall-minutes }}
        INPUT_REQUIRE_POLICY: ${{ inputs.require-policy }}
        INPUT_REQUIRE_VERDICT: ${{ inputs.require-verdict }}
        INPUT_BRANCH: ${{ inputs.branch }}
        INPUT_BASE_BRANCH: ${{ inputs.base-branch }}
        INPUT_CREATE_PROJECT: ${{ inputs.create-project }}
        INPUT_NAME: ${{ inputs.name }}
        INPUT_COMMENT: ${{ inputs.comment }}
        INPUT_SHOW_EXAMPLES: ${{ inputs.show-examples }}
        INPUT_CACHE: ${{ inputs.cache }}
        INPUT_GITHUB_TOKEN: ${{ inputs.github-token }}
        INPUT_REPO_PRIVATE: ${{ inputs.repo-private }}

    - name: Save this pull request's responses
      if: always() && steps.prepare.outputs.responses-key != '' && steps.run.outputs.new-responses == 'true'
      continue-on-error: true
      uses: actions/cache/save@27d5ce7f107fe9357f9df03efb73ab90386fccae # v5.0.5
      with:
        path: ${{ steps.prepare.outputs.responses-path }}
        key: ${{ steps.prepare.outputs.responses-key }}

    - name: Report a job that ended early
      id: abandon
      if: always() && steps.prepare.outputs.reported != 'true' && steps.run.outputs.reported != 'true'
      shell: bash
      run: source "$GITHUB_ACTION_PATH/scripts/launch.sh" abandon
      env:
        EVALSHIFT_ACTION_PYTHON: ${{ steps.python.outputs.python-path }}
        EVALSHIFT_ACTION_MATRIX: ${{ toJSON(matrix) }}
        EVALSHIFT_ACTION_JOB_STATUS: ${{ job.status }}
        INPUT_TOKEN: ${{ inputs.token }}
        INPUT_HOSTED: ${{ inputs.hosted }}
        INPUT_HOST: ${{ inputs.host }}
        INPUT_CONFIG: ${{ inputs.config }}
        INPUT_SUITE: ${{ inputs.suite }}
        INPUT_SUITE_NAME: ${{ inputs.suite-name }}
        INPUT_PATHS: ${{ inputs.paths }}
        INPUT_EVALSHIFT_VERSION: ${{ inputs.evalshift-version }}
        INPUT_EXTRA_PACKAGES: ${{ inputs.extra-packages }}
        INPUT_PYTHON_VERSION: ${{ inputs.python-version }}
        INPUT_FAIL_ON: ${{ inputs.fail-on }}
        INPUT_MAX_ERROR_RATE: ${{ inputs.max-error-rate }}
        INPUT_COMPARE_BASE: ${{ inputs.compare-base }}
        INPUT_MAX_DROP: ${{ inputs.max-drop }}
        INPUT_MIN_PASS_RATE: ${{ inputs.min-pass-rate }}
        INPUT_RECHECK: ${{ inputs.recheck }}
        INPUT_ACCEPT_LABEL: ${{ inputs.accept-label }}
        INPUT_STALL_MINUTES: ${{ inputs.stall-minutes }}
        INPUT_REQUIRE_POLICY: ${{ inputs.require-policy }}
        INPUT_REQUIRE_VERDICT: ${{ inputs.require-verdict }}
        INPUT_BRANCH: ${{ inputs.branch }}
        INPUT_BASE_BRANCH: ${{ inputs.base-branch }}
        INPUT_CREATE_PROJECT: ${{ inputs.create-project }}
        INPUT_NAME: ${{ inputs.name }}
        INPUT_COMMENT: ${{ inputs.comment }}
        INPUT_SHOW_EXAMPLES: ${{ inputs.show-examples }}
        INPUT_CACHE: ${{ inputs.cache }}
        INPUT_GITHUB_TOKEN: ${{ inputs.github-token }}
        INPUT_REPO_PRIVATE: ${{ inputs.repo-private }}

    - name: Save the CLI
      if: ${{ !cancelled() && steps.run.outputs.built-cli == 'true' && steps.prepare.outputs.may-save-cli == 'true' }}
      continue-on-error: true
      uses: actions/cache/save@27d5ce7f107fe9357f9df03efb73ab90386fccae # v5.0.5
      with:
        path: ${{ steps.prepare.outputs.cli-path }}
        key: ${{ steps.prepare.outputs.cli-key }}
