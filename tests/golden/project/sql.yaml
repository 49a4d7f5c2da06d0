name: sql
world: {database: {script: shop.sql}, python: "shop:sql_world"}
agents:
  idle: {python: "shop:idle"}
tasks:
  - id: holds
    task: Hello
    success_criteria:
      - sql: {query: SELECT count(*) AS n FROM orders, rows: [{n: 1}]}
  - id: fails
    task: Hello
    success_criteria:
      - sql: {query: SELECT status FROM orders, rows: [{status: refunded}]}
