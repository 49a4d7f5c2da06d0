# Copy to .github/workflows/. Runs the full tier each night, and the extended tier on Sundays.
# These runs are live, since a replay cannot see a change at the model's provider.
name: Agent nightly and weekly tests

on:
  schedule:
    - cron: "17 2 * * 1-6"
    - cron: "17 2 * * 0"
  workflow_dispatch:
    inputs:
      tier:
        type: choice
        options: [full, extended]

permissions:
  contents: read

jobs:
  roadtest:
    runs-on: ubuntu-latest
    timeout-minutes: 180
    env:
      # A path in this repository, or a git URL such as git+https://HOST/roadtest.git@TAG
      ROADTEST_SOURCE: ./vendor/roadtest
      TIER: ${{ inputs.tier || (github.event.schedule == '17 2 * * 0' && 'extended') || 'full' }}
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - name: Install
        run: pip install "$ROADTEST_SOURCE" -r requirements.txt

      - name: Run and gate
        env:
          API_KEY: ${{ secrets.API_KEY }}
          SLACK_WEBHOOK: ${{ secrets.SLACK_WEBHOOK }} # for `notify` in the suite
        run: roadtest run evals --tier "$TIER" --repeats 5 --baseline evals/baseline.json

      - name: Write the reports
        id: reports
        if: ${{ !cancelled() }}
        run: |
          roadtest report latest --out reports/report.md
          roadtest report latest --out reports/report.html
          roadtest report latest --out reports/trials.csv
          cat reports/report.md >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() && steps.reports.outcome == 'success' }}
        with:
          name: roadtest-${{ env.TIER }}
          path: reports/
