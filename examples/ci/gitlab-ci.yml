# Copy to .gitlab-ci.yml, or include it. Add two pipeline schedules: a nightly one, and a weekly one that sets
# CADENCE=weekly. Set API_KEY and, for comments, COMMENT_TOKEN (an access token with the api scope) as masked variables.
variables:
  # A path in this repository, or a git URL such as git+https://HOST/roadtest.git@TAG
  ROADTEST_SOURCE: ./vendor/roadtest

.roadtest:
  image: python:3.12
  before_script:
    - pip install "$ROADTEST_SOURCE" -r requirements.txt
  after_script:
    - roadtest report latest --out reports/report.md
    - roadtest report latest --out reports/report.html
    - roadtest report latest --out reports/junit.xml
    - |
      if [ -n "$CI_MERGE_REQUEST_IID" ] && [ -n "$COMMENT_TOKEN" ]; then
        curl --silent --show-error --fail --output /dev/null --header "PRIVATE-TOKEN: $COMMENT_TOKEN" \
          --data-urlencode "body@reports/report.md" \
          "$CI_API_V4_URL/projects/$CI_MERGE_REQUEST_PROJECT_ID/merge_requests/$CI_MERGE_REQUEST_IID/notes"
      fi
  artifacts:
    when: always
    paths: [reports/]
    reports:
      junit: reports/junit.xml

# Exit 1 (blocked) and exit 3 (undecided) both fail a job.
# A merge request replays the baseline's recording. The scheduled runs are live, to see changes at the provider.
merge-request:
  extends: .roadtest
  interruptible: true
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
  script:
    - roadtest run evals --baseline evals/baseline.json --replay evals/baseline.rec --repeats auto

nightly:
  extends: .roadtest
  rules:
    - if: $CI_PIPELINE_SOURCE == "schedule" && $CADENCE != "weekly"
  script:
    - roadtest run evals --tier full --repeats 5 --baseline evals/baseline.json

weekly:
  extends: .roadtest
  rules:
    - if: $CI_PIPELINE_SOURCE == "schedule" && $CADENCE == "weekly"
  script:
    - roadtest run evals --tier extended --repeats 5 --baseline evals/baseline.json
