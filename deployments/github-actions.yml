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
    env:
      TRUSTED: >-
        ${{ github.event.pull_request.head.repo.full_name == github.repository
        && github.actor != 'dependabot[bot]' }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
          # A pull request is checked out as a merge, whose first parent is its base.
          fetch-depth: 2

      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"

      # local_sandbox needs bubblewrap, and Ubuntu's AppArmor denies it a user namespace.
      - name: Install bubblewrap
        run: |
          sudo apt-get update -q
          sudo apt-get install -q -y bubblewrap
          sudo sysctl --ignore kernel.apparmor_restrict_unprivileged_userns=0

      # Install your agent's own dependencies here too.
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

      # Pull requests from forks and from Dependabot get no secrets, so they replay recordings.
      - name: Run the evals
        run: |
          if [ "$GITHUB_EVENT_NAME" != pull_request ]; then
            evalyard run --confirm
          elif [ "$TRUSTED" = true ]; then
            evalyard run --against HEAD^1
          else
            evalyard run --against HEAD^1 --replay
          fi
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

      # The token of any other pull request cannot comment.
      - name: Post the summary on the pull request
        if: always() && hashFiles('evalyard-summary.md') != '' && env.TRUSTED == 'true'
        run: gh pr comment "$NUMBER" --body-file evalyard-summary.md --edit-last --create-if-none
        env:
          GH_TOKEN: ${{ github.token }}
          NUMBER: ${{ github.event.pull_request.number }}
