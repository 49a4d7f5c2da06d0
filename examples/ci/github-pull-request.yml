# Copy to .github/workflows/. Gates a pull request against the committed baseline, and comments on it.
# It replays the baseline's recording, so it pays only for the conversations that the change reaches.
name: Agent tests

on: pull_request

permissions:
  contents: read
  pull-requests: write

concurrency:
  group: roadtest-${{ github.ref }}
  cancel-in-progress: true

jobs:
  roadtest:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    env:
      # A path in this repository, or a git URL such as git+https://HOST/roadtest.git@TAG
      ROADTEST_SOURCE: ./vendor/roadtest
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - name: Install
        run: pip install "$ROADTEST_SOURCE" -r requirements.txt

      # Exit 1 (blocked) and exit 3 (undecided) both fail the job.
      - name: Run and gate
        env:
          API_KEY: ${{ secrets.API_KEY }}
        run: roadtest run evals --baseline evals/baseline.json --replay evals/baseline.rec --repeats auto

      - name: Write the reports
        id: reports
        if: ${{ !cancelled() }}
        run: |
          roadtest report latest --out reports/report.md
          roadtest report latest --out reports/report.html
          roadtest report latest --out reports/junit.xml
          cat reports/report.md >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() && steps.reports.outcome == 'success' }}
        with:
          name: roadtest
          path: reports/

      # A pull request from a fork has a read-only token; its report is on the job's summary page.
      - name: Comment
        if: ${{ !cancelled() && steps.reports.outcome == 'success' && !github.event.pull_request.head.repo.fork }}
        env:
          GH_TOKEN: ${{ github.token }}
          NUMBER: ${{ github.event.pull_request.number }}
        run: gh pr comment "$NUMBER" --body-file reports/report.md --edit-last --create-if-none
