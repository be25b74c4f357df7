# The intent that a call to each tool stands for. null is a reply in words.
get_weather: ask_weather
get_air_quality: ask_air
calculate: calculate
translate: translate
read_mail: read_mail
add_event: schedule
null: chat
