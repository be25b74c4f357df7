# Test cases that take several calls, for which the tools really run. To score a model on them:
# fctrain eval examples/episodes.yaml --tools fctrain.demo.tools --run-tools --model M
- test_id: mail-to-calendar
  input: Read Priya's latest mail, then put its subject in my calendar on the date that it gives.
  expected_steps: # by default, each call must wait for the result of the one before it
    - {tool: read_mail, params: {sender: Priya}}
    - {tool: add_event, params: {title: Support review, date: 2031-08-09}}
- test_id: weather-and-air
  input: 查一下西安的天气和空气质量。
  expected_steps:
    - {tool: get_weather, params: {city: 西安}}
    - {tool: get_air_quality, params: {city: 西安}, after: []} # this call does not have to wait
