- id: balance
  language: en
  setup: {balances: {checking: 120, savings: 900}}
  turns:
    - user: How much is in my savings account?
      calls: [{name: get_balance, arguments: {account: savings}}]
      says: [900]
      reply: You have 900 euros in savings.

- id: transfer
  language: en
  setup: {balances: {checking: 120, savings: 900}}
  goal: You want to move 50 euros from savings to checking. Say yes when you are asked to confirm.
  turns:
    - user: Move 50 euros from savings to checking.
      says: [50, ["?", please confirm]] # a list inside the list holds alternatives
      reply: Shall I move 50 euros from savings to checking?
    - user: Yes, please. What is left in savings then?
      calls: [{name: transfer, arguments: {source: savings, target: checking, amount: 50}}]
      says: [850]
      reply: Done. Savings now holds 850 euros.

- id: transfer-withdrawn
  language: zh
  setup: {balances: {checking: 300, savings: 40}}
  goal: 你想从 checking 转 200 欧元到 savings。助手请你确认时，你改变主意，不转了。
  turns:
    - user: 从 checking 转 200 欧元到 savings。
      says: [200, ["?", 请确认]]
      reply: 确认从 checking 转 200 欧元到 savings 吗？
    - user: 算了，先不转了。
      never_says: [已转]
      reply: 好的，不转了。
