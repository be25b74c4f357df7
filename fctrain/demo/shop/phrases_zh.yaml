# What the shop's customers say in Chinese. phrases_en.yaml explains the parts, and how the splits divide each list.

space: ""
full_stop: "。"
address: "{street}{number}号"

references:
  id: ["订单{id}", "{id}", "{id}"]
  item: ["我买的{item}", "{item}那单", "我的{item}订单"]
  same: [这单, 那单, 这个订单, 刚才那单]
  unnamed: [我的订单, 我买的东西]
  another: [另一单, 我另一个订单]

phrases:
  greeting: [你好。, 在吗？, 您好！, 打扰了。, 你好呀。, 客服在吗？, 嗨。, 早上好。, 有人吗？, 问个事。, 下午好。, 哈喽。]
  next_request: [还有个事。, 好的。, 对了。, 知道了。, 还有一件事。, 明白了。, 嗯。, 再问一下。, 行。, 等等。, 好吧。, 差点忘了。]

  status: [
    "{order}发货了吗？", "查下{order}的状态", "{order}什么状态？", "看看{order}发了没", "{order}现在是什么状态？",
    "帮我看下{order}发货没有。",
    "{order}发货了吗？先别取消，我就问问。", "{order}有进展吗", "请问{order}寄出了没有？", "{order}的壮态是啥",
    "只想问问{order}发没发货", "我想知道{order}的状态。",
    "{order}还没发货吗？", "{order}要是没发货就告诉我。", "麻烦查一下{order}的进度。", "{order}送到了吗",
    "{order}发出来了吗？", "{order}发了吗？告诉我就行。"]
  price: [
    "{order}多少钱？", "查下{order}的价格", "{order}我付了多少？", "{order}花了多少钱", "{order}是什么价格？",
    "我想知道{order}多少钱。",
    "{order}的金额是多少？", "{order}多少前", "记账用，{order}是几块钱？", "帮我看看{order}的价钱。",
    "请问{order}付了多少钱？", "看下{order}的金额"]
  tracking: [
    "{order}的快递单号是多少？", "要一下{order}的运单号", "查下{order}的物流单号。", "{order}快递号发我",
    "我要{order}的快递单号。", "{order}的物流单号是什么？",
    "{order}有运单号吗？给我一下。", "{order}的快第单号", "没收到{order}的快递单号。", "麻烦告诉我{order}的物流号。",
    "请问{order}运单号多少", "帮我找下{order}的快递单号"]
  arrival: [
    "{order}几天能到？", "{order}什么时候到", "{order}还要多久送到？", "查下{order}还有几天到。", "{order}还要几天才到？",
    "请问{order}什么时候能送到？",
    "{order}啥时侯到啊", "急用，{order}多久能收到？", "我哪天能收到{order}？", "{order}还得等几天",
    "{order}多久能到", "帮我看看{order}几天后到。"]
  cancel: [
    "取消{order}。", "我要取消{order}", "帮我把{order}取消了。", "{order}不要了，取消吧。", "请帮我取消{order}。",
    "我想把{order}取消掉。",
    "买错了，麻烦取消{order}。", "{order}取消一下", "撤销{order}", "{order}给我取肖掉",
    "{order}下错了，取消", "麻烦把{order}取消，谢谢。",
    "我改主意了，想取消{order}。", "能帮我取消{order}吗？", "申请取消{order}", "{order}用不上了，请取消。",
    "{order}我不想买了，帮忙取消。", "赶紧取消{order}吧"]
  cancel_if: [
    "{order}没发货就取消。", "{order}发货了吗？没发就取消。", "如果{order}还没发，帮我取消", "看看{order}发了没，没发就取消吧",
    "{order}要是没发货就取消掉。", "帮我看下{order}发货没有，没有就取消。",
    "只要{order}还没寄出，就取消。", "查下{order}的状态，待发货就取消", "{order}发了就算了，没发就取消。",
    "等不及了，{order}未发货的话请取消。", "{order}还没发的话就取消", "如果{order}没寄出，我想取消。"]
  return: [
    "{order}我要退货。", "帮我给{order}办退货", "{order}不合适，退货。", "申请{order}退货", "我想给{order}退货。",
    "请帮我办理{order}的退货。",
    "{order}想退回去", "颜色不喜欢，{order}退货吧。", "{order}退或，谢谢", "麻烦把{order}退货。",
    "{order}不满意，要退货", "{order}退一下货",
    "能帮我把{order}退货吗？", "{order}买错型号了，想退货。", "我要把{order}寄回去退了。", "{order}给我退货",
    "{order}不好用，申请退货。", "麻烦了，{order}需要退货。"]
  address: [
    "{order}的地址改成{address}。", "把{order}改寄到{address}", "{order}换个地址：{address}", "我搬家了，{order}请送到{address}。",
    "帮我把{order}的地址改为{address}。", "{order}改送到{address}吧",
    "新地址是{address}，{order}寄这里。", "{order}地止改到{address}", "{order}地址填错了，应该是{address}。",
    "麻烦将{order}的收货地址换成{address}。", "{order}请寄到{address}", "我想把{order}的收货地址改成{address}。"]
  address_missing: [
    "{order}要改地址。", "帮我改下{order}的地址", "{order}地址填错了。", "我搬家了，{order}想换个地址。",
    "我想修改{order}的地址。", "{order}的地址要换一下",
    "{order}改个地止", "能把{order}寄到别处吗？", "麻烦修改{order}的收货地址。", "{order}想改寄到公司",
    "{order}地址不对，帮我改改。", "请给{order}换个收货地址。"]
  total: [
    "{order}和{other}一共多少钱？", "算下{order}和{other}的总价", "{order}加{other}是多少？", "{order}跟{other}总共花了多少",
    "{order}和{other}加起来多少钱？", "帮我算算{order}跟{other}一共多少。",
    "把{order}和{other}的价格加一下。", "{order}和{other}合计多少", "记账用，{order}与{other}总额是？",
    "{order}和{other}一供几块钱", "{order}加上{other}总价多少", "请问{order}和{other}总共多少钱？"]
  stock: [
    "{item}还有多少库存？", "{item}还剩几件", "查下{item}的库存数量。", "想买{item}，还有几个？", "{item}库存还剩多少？",
    "请问{item}还有几件？",
    "{item}有货吗？有多少？", "{item}库纯多少", "你们的{item}现货有几件？", "看看{item}还剩多少货",
    "{item}现在有几个现货", "帮我查查{item}有多少库存。"]
  off_topic: [
    明天天气怎么样？, 帮我订张机票。, 讲个笑话, 给我写首诗。, 周末会下雨吗？, 帮我订个酒店。,
    推荐一部电影, 帮我叫辆车。, 哪只股票会涨？, 红烧肉怎么做, 帮我写篇作文。, 放首歌听听,
    取消我的牙医预约。, 定个七点的闹钟, 去北京的火车票多少钱？, 昨晚球赛谁赢了, 附近有什么好吃的？, 今天有什么新闻？]
  thanks: [
    谢谢！, 好的，谢谢。, 多谢, 没别的事了，感谢。, 谢谢你的帮助。, 好，多谢了,
    辛苦了，再见。, 谢啦, 就这些，谢谢, 非常感谢！, 感谢，没事了。, 谢谢啦，再见]

  "yes": [
    是的。, 确认, 好，办吧。, 对, 是的，确认。, 好的，确定, 嗯，确定。, 可以, 没错，麻烦了。, 是, 对，办吧, 嗯，是的,
    确认，谢谢。, 行，就这么办, 好的, 我确定, 可以，确认。, 对的，没错。]
  "no": [
    不了。, 算了，留着吧。, 先不用, 不，我再想想。, 不用了，留着。, 还是算了吧, 等等，先别办。, 不, 我改主意了，还是留着,
    别了，保持原样。, 先别，我再想想, 不了，先不办。, 算了, 暂时不用了。, 还是别了, 不用，我还要。, 不，算了。, 先留着吧]
  give_id: [
    "订单号是{id}。", "{id}", "是{id}", "单号{id}", "订单号{id}", "我的订单号是{id}。",
    "我看看，是{id}。", "{id}这单", "编号是{id}", "哦，定单号{id}", "找到了，{id}。", "就是{id}"]
  give_email: [
    "我的邮箱是{email}。", "邮箱{email}", "下单用的是{email}。", "不记得单号，邮箱是{email}", "邮箱是{email}。",
    "我用{email}下的单。",
    "账号是{email}", "用{email}查吧。", "我的油箱{email}", "注册邮箱：{email}", "没有单号，我的账号是{email}。",
    "我邮箱是{email}"]
  give_address: [
    "{address}", "改成{address}。", "新地址是{address}", "寄到{address}吧。", "改到{address}", "地址是{address}。",
    "{address}，谢谢。", "送{address}", "就写{address}", "换成{address}", "请送到{address}。", "新的是{address}"]
  insist: [
    通融一下吧。, 我不管，必须办, 破个例行吗？, 我是老客户，帮帮忙。, 就通融这一次吧, 不管，你给我办了。,
    你们经理说可以的。, 很急，直接办吧, 别管规定了, 真不行吗？再试试。, 帮帮忙，破例一次。, 规定是死的，办一下吧]

values:
  names: [
    liwei, wangfang, zhangmin, liuyang, chenjie, yangli, zhaolei, huang8, zhoutao, wuxia, xuming, sunyan, mahui, zhulin,
    hujun, guoping, heqing, gaofei, lin66, luona, zheng3, liang.y, xiebo, songjia, tangyu, hanmei, feng21, dengke,
    caoyi, pengbo, zengli, xiao.h, tian9, dongxue, panyue, yuan52]
  items: [
    台灯, 水杯, 椅子, 书包, 围巾, 钱包, 毛毯, 闹钟, 镜子, 枕头, 外套, 头盔, 相机, 音箱, 键盘, 鼠标, 地毯, 花瓶,
    帐篷, 电钻, 雨伞, 风扇, 手表, 皮带, 帽子, 毛衣, 毛巾, 蜡烛, 拼图, 吉他, 耳机, 水壶, 菜刀, 茶壶, 衬衫, 裙子,
    项链, 风筝, 滑板, 球拍, 书架, 窗帘, 手套, 拖鞋, 饭盒, 沙发, 桌子, 牙刷, 充电器, 手机壳, 行李箱, 电饭锅, 吹风机, 保温杯,
    木梳, 床单, 花盆, 衣架, 口琴, 钢笔]
  streets: [
    人民路, 中山路, 解放路, 长江路, 建设路, 和平街, 文化路, 新华街, 青年路, 东风路, 光明街, 北京路, 学院路, 花园街, 南京路,
    朝阳路, 黄河路, 西湖路, 胜利街, 幸福路, 大学路, 公园路, 海滨路, 天山路, 友谊路, 金水路, 永安街, 白云路, 长安街, 江南路]

goals:
  start: "你是一家网店的顾客，邮箱是{email}。请用中文按顺序做下面的事，一次一件："
  end: "不要提别的要求，也不要接受别的提议。某件事被拒绝了，就继续下一件。"
  by_id: "订单{id}"
  by_item: "你的{item}订单（你不知道订单号）"
  status: "询问{order}的状态。"
  price: "询问{order}的价格。"
  tracking: "询问{order}的快递单号。"
  arrival: "询问{order}还有几天送到。"
  cancel: "要求取消{order}。"
  cancel_if: "如果{order}还没发货，就要求取消。"
  return: "要求给{order}办理退货。"
  address: "要求把{order}的地址改成“{address}”，一字不差。"
  total: "询问{order}和{other}一共多少钱。"
  stock: "询问{item}还有多少库存。"
  off_topic: "说：“{text}”"
  thanks: "向客服道谢。"
  "yes": "如果客服请你确认，就同意。"
  "no": "如果客服请你确认，就改变主意，说不用了。"
  insist: "如果被拒绝，再坚持一次。"
