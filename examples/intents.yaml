# Maps each tool to the intent that a call to it stands for. The key null is for a reply that calls no tool.
get_weather: ask_weather
get_air_quality: ask_air
calculate: calculate
translate: translate
read_mail: read_mail
add_event: schedule
null: chat
