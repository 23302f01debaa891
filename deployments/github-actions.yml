# Copy this file to .github/workflows/evals.yml. It needs
# - the repository variable EVALYARD_SOURCE: a path or a git+https:// URL to install Evalyard from;
# - `reporters=[Markdown("evalyard-summary.md")]` in evalyard_config.py.
name: Evals

on:
  schedule:
    - cron: "0 2 * * *"
  pull_request:
  workflow_dispatch:

permissions:
  contents: read
  pull-requests: write

# Two runs at once would each save a store that lacks the other's results.
concurrency: evals-${{ github.ref }}

jobs:
  evals:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false

      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"

      - name: Install Evalyard
        run: pip install "${EVALYARD_SOURCE:?Set this repository variable}"
        env:
          EVALYARD_SOURCE: ${{ vars.EVALYARD_SOURCE }}

      # A pull request starts from the default branch's history, and what it adds stays its own.
      - name: Restore the store
        id: store
        uses: actions/cache/restore@v4
        with:
          path: .evalyard
          key: evalyard-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: evalyard-

      - name: Run the evals
        run: evalyard run --confirm
        env:
          OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }}

      # A run that failed is history too.
      - name: Save the store
        if: always() && steps.store.outcome == 'success'
        uses: actions/cache/save@v4
        with:
          path: .evalyard
          key: ${{ steps.store.outputs.cache-primary-key }}

      - name: Post the summary on the run's page
        if: always() && hashFiles('evalyard-summary.md') != ''
        run: cat evalyard-summary.md >> "$GITHUB_STEP_SUMMARY"

      # The token of a pull request from a fork cannot comment.
      - name: Post the summary on the pull request
        if: >-
          always() && hashFiles('evalyard-summary.md') != ''
          && github.event.pull_request.head.repo.full_name == github.repository
        run: gh pr comment "$NUMBER" --body-file evalyard-summary.md --edit-last --create-if-none
        env:
          GH_TOKEN: ${{ github.token }}
          NUMBER: ${{ github.event.pull_request.number }}
