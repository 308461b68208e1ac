# Runs a batch file, and opens one pull request with the tasks that passed.
#
# Copy this to .github/workflows/, and type-hints.toml to the top of the repository. Then set the
# secret ANTHROPIC_API_KEY, and the variable ORCHESTRATOR to what pip is to install this library
# from, such as git+ and the address of your clone. In the repository's settings, allow Actions to
# create pull requests. One that is opened with the workflow's own token starts no other workflow.
name: Batch

on: workflow_dispatch

permissions:
  contents: write
  pull-requests: write

concurrency: batch

jobs:
  batch:
    runs-on: ubuntu-latest
    timeout-minutes: 120
    env:
      BATCH: type-hints
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0
          # Only the step that publishes gets a token for GitHub.
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - name: Install
        env:
          ORCHESTRATOR: ${{ vars.ORCHESTRATOR }}
        run: |
          pip install "claude-orchestrator-sdk[claude] @ $ORCHESTRATOR"
          git config --global user.name "github-actions[bot]"
          git config --global user.email "41898282+github-actions[bot]@users.noreply.github.com"

      # A task that fails makes this step and the next one red. The others are still published.
      - name: Run the tasks
        id: run
        env:
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
        run: claude-orchestrator batch run "$BATCH.toml"
      - name: Merge them into one branch
        if: ${{ !cancelled() && steps.run.outcome != 'skipped' }}
        run: claude-orchestrator batch merge "$BATCH" "$BATCH"
      - name: Open the pull request
        if: ${{ !cancelled() && steps.run.outcome != 'skipped' }}
        env:
          GH_TOKEN: ${{ github.token }}
        run: claude-orchestrator batch publish "$BATCH" --branch "$BATCH"

      - name: Write the report
        if: ${{ always() && steps.run.outcome != 'skipped' }}
        run: |
          claude-orchestrator batch show "$BATCH" | sed 's/^/    /' >> "$GITHUB_STEP_SUMMARY"
          claude-orchestrator batch report "$BATCH" "$RUNNER_TEMP/report.html"
      - uses: actions/upload-artifact@v4
        if: ${{ always() && steps.run.outcome != 'skipped' }}
        with:
          name: report
          path: ${{ runner.temp }}/report.html
