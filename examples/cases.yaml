# Test cases for the demo tools. Each gives a request and the call that is expected. To score a model on them:
# fctrain eval examples/cases.yaml --tools fctrain.demo.tools --intents examples/intents.yaml --model M
- {test_id: weather-1, category: weather, input: "What's it like outside in Lisbon?", expected_intent: ask_weather,
   expected_tool: get_weather, expected_params: {city: Lisbon}}
- {test_id: weather-2, category: weather, input: "How warm is Denver, in Fahrenheit?", expected_intent: ask_weather,
   expected_tool: get_weather, expected_params: {city: Denver, unit: fahrenheit}}
- {test_id: weather-3, category: weather, input: 成都现在天气怎么样？, expected_intent: ask_weather,
   expected_tool: get_weather, expected_params: {city: 成都}}
- {test_id: weather-4, category: weather, input: "Is the air in Delhi safe to breathe?", expected_intent: ask_air,
   expected_tool: get_air_quality, expected_params: {city: Delhi}}
- {test_id: weather-5, category: weather, input: 石家庄雾霾严重吗？, expected_intent: ask_air,
   expected_tool: get_air_quality, expected_params: {city: 石家庄}}
- test_id: weather-6
  category: weather
  input: Get me the weather for both Oslo and Nairobi.
  expected_calls:
    - {tool: get_weather, params: {city: Oslo}}
    - {tool: get_weather, params: {city: Nairobi}}
- test_id: weather-7
  category: weather
  input:
    - {role: user, content: 帮我查一下天气。}
    - {role: assistant, content: 请问是哪个城市？}
    - {role: user, content: 哈尔滨}
  expected_tool: get_weather
  expected_params: {city: 哈尔滨}

- {test_id: sums-1, category: sums, input: "What is 1847 * 23?", expected_intent: calculate,
   expected_tool: calculate, expected_params: {expression: 1847 * 23}}
- {test_id: sums-2, category: sums, input: 帮我算一下 (365 - 104) / 12, expected_intent: calculate,
   expected_tool: calculate, expected_params: {expression: (365 - 104) / 12}}

- {test_id: translate-1, category: translate, input: Put "the train is late" into German., expected_intent: translate,
   expected_tool: translate, expected_params: {text: the train is late, language: German}}
- {test_id: translate-2, category: translate, input: 把“周三见”翻译成日语, expected_intent: translate,
   expected_tool: translate, expected_params: {text: 周三见, language: 日语}, key_params: [text]}

- {test_id: office-1, category: office, input: "Did Priya write to me?", expected_intent: read_mail,
   expected_tool: read_mail, expected_params: {sender: Priya}}
- {test_id: office-2, category: office, input: 看看王芳最新的邮件, expected_intent: read_mail,
   expected_tool: read_mail, expected_params: {sender: 王芳}}
- {test_id: office-3, category: office, input: Put the dentist appointment on 9 April 2031., expected_intent: schedule,
   expected_tool: add_event, expected_params: {title: dentist appointment, date: 2031-04-09}}
- {test_id: office-4, category: office, input: 2031年6月18日有季度预算评审，帮我记到日历上, expected_intent: schedule,
   expected_tool: add_event, expected_params: {title: 季度预算评审, date: 2031-06-18}}

- {test_id: decline-1, category: decline, input: "Thanks, that's all for today.", expected_intent: chat, expected_tool: null}
- {test_id: decline-2, category: decline, input: Book me a flight to Rome., expected_intent: chat, expected_tool: null}
- {test_id: decline-3, category: decline, input: "What's the weather like?", expected_tool: null} # the model must ask which city
- {test_id: decline-4, category: decline, input: 你好，你是谁？, expected_intent: chat, expected_tool: null}
- {test_id: decline-5, category: decline, input: 帮我点一份外卖, expected_intent: chat, expected_tool: null}
