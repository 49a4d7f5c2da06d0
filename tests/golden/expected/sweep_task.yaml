# Found by `roadtest sweep` in refund, with the agent hasty: refund took effect too often.
id: refund-refund-1-timeout_after
intent: A plain refund
user_utterances: [Refund A1]
setup:
  faults: [{tool: refund, call: [1], error: TIMEOUT, when: after}]
success_criteria:
  - calls: {expect: [refund]}
    name: reaches the fault
rules:
  - claim: {says: refunded, needs: refund}
tags: [payments, fault]
tier: smoke
must_pass: true
