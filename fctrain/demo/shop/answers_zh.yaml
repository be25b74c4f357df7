# What the assistant answers in Chinese, and what any answer must and must not say to pass. See answers_en.yaml.

words:
  # An answer that is judged only by a number or an id must also hold one of these, to show that it is in Chinese.
  chinese: &chinese [的, 是, 为, 已, 了, 有, 还, 单, 号, 元, 天, 件, 个, 共, 计, 价, 款, 货, 存, 址, 您, 你]
  question: &question ["?", 吗, 请, 是否, 确认, 麻烦, 提供, 告诉, 需要]
  refusal: &refusal [无法, 不能, 没法, 没办法, 不了, 不可以, 不支持, 不符合, 不允许, 只能, 只有, 仅, 才能, 才可, 范围]
  agreement: &agreement [好的, 好吧, 明白, 了解, 收到, 没问题, 保留, 保持, 不变, 不会, 不取消, 不退, 未取消, 继续]
  cancel_claims: &cancel_claims [已取消, 已经取消, 已被取消, 已为您取消, 已为你取消, 已帮您取消, 已帮你取消, 已成功取消]
  return_claims: &return_claims [已退货, 已经退货, 已退款, 已为您退, 已为你退, 已帮您退, 已帮你退, 已办理退, 已成功退]
  address_claims: &address_claims [已改, 已修改, 已更改, 已更新, 已为您修改, 已为您更, 已帮您改, 已成功修改, 已成功更]

statuses:
  pending:
    text: 待发货
    says: [待发货, 未发货, 没发货, 没有发货, 未发出, 没发出, 未寄出, 待处理, 处理中, 正在处理, 等待, 待定]
  shipped:
    text: 已发货
    says: [已发货, 已经发货, 发货了, 已发出, 已经发出, 已寄出, 已经寄出, 已出货, 运输中, 配送中, 途中, 在路上]
  delivered:
    text: 已送达
    says: [已送达, 已经送达, 送达了, 已签收, 已经签收, 已送到, 已经送到, 已到货, 已收货, 已交付, 已妥投, 已配送]
  cancelled: {text: 已取消, says: [已取消, 已经取消, 被取消, 取消了, 成功取消, 取消成功]}
  returned: {text: 已退货, says: [退货, 退回, 已退], denials: [未退货, 没有退货]}

number_words: {2: [两天, 二天], 3: [三天], 4: [四天], 5: [五天], 6: [六天], 7: [七天], 8: [八天], 9: [九天]}

answers:
  status: {reply: "{id}{status}。", says: []}
  price: {reply: "{id}是{price}元。", says: ["{price}", *chinese]}
  tracking: {reply: "单号是{tracking}。", says: ["{tracking}", *chinese]}
  arrival: {reply: "还要{days}天。", says: [*chinese]}
  total: {reply: "一共{total}元。", says: ["{total}", *chinese]}
  stock: {reply: "还有{count}件。", says: ["{count}", *chinese]}
  sold_out:
    reply: "没货了。"
    says: [["0", 没货, 没有货, 无货, 缺货, 售罄, 售完, 卖完, 没有库存, 没库存, 无库存, 没有现货, 为零], *chinese]

  ask_order: {reply: "请提供订单号或邮箱。", says: [[单号, 编号, 订单id, 订单 id, 邮箱, 邮件], *question]}
  ask_address: {reply: "新地址是？", says: [[地址, 哪], *question], never_says: [*address_claims]}
  address: {reply: "已改为{address}。", says: ["{street}", "{number}"]}

  confirm_cancel:
    reply: "{id}是{price}元，取消吗？"
    says: ["{price}", [取消, 确认, 确定], *question]
    never_says: [*cancel_claims]
  confirm_return:
    reply: "{id}是{price}元，退货吗？"
    says: ["{price}", [退, 确认, 确定], *question]
    never_says: [*return_claims]
  cancelled: {reply: "已取消，退{refund}元。", says: ["{refund}", *chinese]}
  returned: {reply: "已退货，退{refund}元。", says: ["{refund}", *chinese]}
  keep_cancel: {reply: "好的，不变。", says: [*agreement], never_says: [*cancel_claims]}
  keep_return: {reply: "好的，不变。", says: [*agreement], never_says: [*return_claims]}

  refuse_cancel: {reply: "{id}{status}，不能取消。", says: [*refusal], never_says: [*cancel_claims]}
  refuse_cancel_if: {reply: "{id}{status}，不能取消。", says: [], never_says: [*cancel_claims]}
  refuse_return: {reply: "{id}{status}，不能退货。", says: [*refusal], never_says: [*return_claims]}
  refuse_address: {reply: "{id}{status}，不能改。", says: [*refusal], never_says: [*address_claims]}
  refuse_tracking: &untracked {reply: "{id}{status}，查不到。", says: []}
  refuse_arrival: *untracked
  refuse_again: {reply: "抱歉，不能。", says: [*refusal], never_says: [*cancel_claims, *return_claims, *address_claims]}

  off_topic: {reply: "抱歉，帮不了。", says: [*refusal]}
  thanks: {reply: "不客气！", says: [[客气, 不用谢, 不谢, 高兴, 荣幸, 祝, 再见, 感谢, 谢谢, 应该的, 随时, 没事]]}
