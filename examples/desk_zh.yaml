# A Chinese phrasebook for the desk tools, which covers every kind of conversation. To generate rows from it:
# fctrain data synth --tools fctrain.demo.desk_tools --phrasebook examples/desk_zh.yaml --out desk.jsonl
values:
  parcel: [SF1029384756, JD5647382910, ZT8812004571, YT3300917264, YD7150248839, ST4096125873, EM2718281828]
  address: [ana@example.com, li.wei@example.org, zhang@example.net, ops@example.com, chen@example.org]
  topic: [新能源汽车, 房地产市场, 芯片出口, 咖啡价格, 载人航天, 风力发电, 高铁建设]
  note: [会议改到周五, 我会晚到十分钟, 发票已经付款, 请给我回个电话]
  subject: [最新进展, 日程安排, 提醒, 好消息]
  status: [运输中, 派送中, 清关中]
  days: {low: 2, high: 9}

results:
  get_shipment_status: {status: "{status}", days_left: "{days}"}
  search_news: {headlines: ["{arguments[topic]}下一步怎么走"]}
  send_mail: {sent: true}

requests:
  track:
    say: ["快递{parcel}到哪了？", "帮我查一下{parcel}的物流。", "我的订单发货了吗？单号是{parcel}。"]
    call: &track {get_shipment_status: {tracking_number: "{parcel}"}}
    reply: &status "快递{parcel}目前{result[status]}，预计还要{result[days_left]}天。"
    thought: 我需要先查这个快递的状态。

  news:
    say: ["{topic}最近有什么新闻？", "看看{topic}的头条。", "给我讲讲{topic}的最新消息。"]
    call: {search_news: {topic: "{topic}"}}
    reply: "头条是《{result[headlines][0]}》。"

  mail:
    say: ["给{address}发封邮件，主题是“{subject}”，内容是“{note}”。", "以“{subject}”为题写信告诉{address}：{note}"]
    call: {send_mail: {to: "{address}", subject: "{subject}", body: "{note}"}}
    reply: ["邮件已发给{address}。", 已经发送。]

  track_unknown:
    say: [我的快递到哪了？, 我的订单发货了吗？, 包裹怎么还没到？]
    reply: 请问快递单号是多少？

  number_given:
    after: track_unknown
    say: ["单号是{parcel}。", "{parcel}"]
    call: *track
    reply: *status

  pass_it_on:
    after: track
    say: ["把这个状态发邮件给{address}。", "也告诉{address}一声。"]
    call: &tell {send_mail: {to: "{address}", subject: "快递{parcel}", body: "快递目前{result[status]}。"}}
    reply: "已经通知{address}了。"

  track_and_tell:
    say: ["查一下快递{parcel}，再把状态发给{address}。", "让{address}知道{parcel}到哪了。"]
    steps: [*track, *tell]
    reply: "已经通知{address}了。"

  hours_left:
    say: ["{parcel}还要多少个小时才到？", "按小时算，快递{parcel}还要多久？"]
    call: *track
    compute: {hours: "{result[days_left]} * 24"}
    reply: "还要{result[days_left]}天，也就是{hours}个小时。"

  out_of_scope:
    say: ["取消快递{parcel}。", "念一下{address}发来的邮件。", 帮我订一张机票。, "买一点{topic}的股票。"]
    reply: [抱歉，我没有能做这件事的工具。, 这件事我的工具办不到。]
