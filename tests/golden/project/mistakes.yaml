world: shop:world
max_infra: 0.1
agents:
  careful: {pyton: "shop:careful"}
tasks:
  - id: a
    task: Hello
    forbidden_tools: [refnud]
    success_criteria:
      - called: {tool: refund, args: {ammount: 1}}
  - id: b
    task: Hello
    success_criteria:
      - said: {matches: "("}
      - at_most: {tool: refund}
      - calld: refund
  - id: c
    task: Hello
  - id: c
    task: Hello
    success_criteria:
      - same_state_as: reference
      - judge: It is polite.
