# The router's glossary. Each key holds English words that describe tools, and its value holds their Chinese equivalents.
{
  add create: 添加 新增 新建 创建 加到 加入 加个, delete remove: 删除 删掉 移除, update change: 更新 修改 更改 改成,
  cancel: 取消 撤销, search find: 搜索 查找 搜一 找一 找到, send: 发送 发给 发一 发个 发封 寄, read: 读, list: 列表 列出 清单,
  book reserve: 预订 预定 预约 订一 订个 订票, generate: 生成, convert: 转换 换算 换成 转成 兑换, recommend: 推荐,
  analyze: 分析, summary: 总结 摘要, compare: 比较 对比, open: 打开, close: 关闭 关掉, play: 播放 放一,
  upload: 上传, download: 下载, save: 保存, print: 打印, verify validate: 验证 校验, status: 状态 进度, history: 历史 记录,

  weather: 天气 下雨 下雪 带伞 冷不冷 热不热, temperature: 气温 温度 多少度 几度 摄氏 华氏, forecast: 预报 预测,
  air: 空气, pollution: 污染 雾霾, quality: 质量, humidity: 湿度,

  time: 时间 几点, date: 日期 几号, timezone: 时区, calendar: 日历 日程, event: 日程 活动 事件, meeting: 会议 开会,
  schedule: 安排, reminder: 提醒, alarm: 闹钟 叫醒, timer: 计时 定时, task todo: 任务 待办, note: 笔记 备忘,
  holiday: 假期 节假日 放假, leave: 请假 年假,

  mail email: 邮件 邮箱 来信, message: 消息 短信, sms: 短信, phone: 电话 手机, contact: 联系人 通讯录, notification: 通知,
  translate: 翻译 译成 怎么说, language: 语言 英语 英文 中文 法语 日语 德语, word: 单词, definition: 定义 意思, text: 文本 文字,
  news: 新闻 资讯, headline: 头条, article: 文章, web: 网页 网站 网上,

  calculate: 计算 算一 算算 等于 乘以 除以 加上 减去, number: 数字 号码, random: 随机, area: 面积, volume: 体积 音量,
  distance: 距离 多远, average: 平均, percentage: 百分, unit: 单位, length: 长度, speed: 速度,

  stock: 股票 股价 库存, price: 价格 股价 多少钱 票价, currency: 货币 汇率 美元 欧元 人民币 日元 英镑, exchange: 汇率 兑换,
  account: 账户 账号, balance: 余额, transfer: 转账 汇款, payment pay: 支付 付款 还款 月供, bank: 银行, loan: 贷款,
  mortgage: 房贷 抵押, interest: 利息 利率, tax: 税, invoice: 发票, bill: 账单, tip: 小费, discount: 折扣 打折 优惠,
  insurance: 保险, investment: 投资, salary: 工资 薪, expense: 报销 支出,

  order: 订单 下单, refund: 退款 退钱, return: 退货, product: 商品 产品, inventory: 库存, cart: 购物车, buy: 买,
  shipment delivery: 物流 快递 运单 配送 发货, parcel package: 包裹 快递, shipping: 运费, track: 跟踪 追踪 到哪,
  customer: 客户 顾客, user: 用户, employee: 员工, ticket: 工单 票, complaint: 投诉, review: 评价 评论, contract: 合同,

  flight: 航班 机票 飞机, train: 火车 高铁, hotel: 酒店 宾馆 旅馆, room: 房间 会议室, taxi: 打车 出租车, car: 汽车 租车,
  route directions: 路线 导航 怎么走, traffic: 路况 堵车, map: 地图, address: 地址, location: 位置 地点, nearby: 附近,
  city: 城市, country: 国家, travel: 旅行 旅游 出差, restaurant: 餐厅 餐馆 饭店, food: 外卖 食物, recipe: 食谱 菜谱 做菜,

  music: 音乐, song: 歌, movie: 电影, video: 视频, image photo: 图片 照片 图像, book: 书, game: 游戏 比赛, score: 比分 成绩,
  joke: 笑话, quote: 名言 报价,

  health: 健康, doctor: 医生 挂号, hospital: 医院, medicine: 药, weight: 体重 重量, height: 身高 高度, age: 年龄 几岁,
  birth: 出生 生日, calorie: 卡路里 热量, exercise: 运动 锻炼,

  file: 文件, document: 文档, report: 报告 报表, database: 数据库, server: 服务器, log: 日志, code: 代码, qr: 二维码,
  barcode: 条形码, password: 密码, device: 设备, light: 灯, door: 门锁 开门, restart: 重启,
}
