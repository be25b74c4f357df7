# The phrasebook of the demo tools. Of every seven entries in a list, the fourth goes to the validation split and the
# seventh to the test split. Stored runs hold a fingerprint of the rows that it makes, so the rows must not change.
answered: 0.2

plots:
  - {requests: [weather], weight: 4}
  - {requests: [weather_fahrenheit], weight: 2}
  - {requests: [air], weight: 3}
  - {requests: [add], weight: 1}
  - {requests: [multiply], weight: 1}
  - {requests: [formula], weight: 1}
  - {requests: [translate], weight: 3}
  - {requests: [mail], weight: 3}
  - {requests: [event], weight: 3}
  - {requests: [two_cities], weight: 2}
  - {requests: [out_of_scope], weight: 6}
  - {requests: [weather_nowhere], weight: 3}

  - {requests: [weather, weather_elsewhere]}
  - {requests: [air, air_elsewhere]}
  - {requests: [weather, air_there]}
  - {requests: [weather_nowhere, city_given]}
  - {requests: [mail, save_it]}
  - {requests: [add, multiply_that]}
  - {requests: [translate, thanks]}

  - {requests: [mail_to_calendar], weight: 2}
  - {requests: [translate_mail], weight: 2}

values:
  city: [Paris, Tokyo, Cairo, Lisbon, Lima, Oslo, Nairobi, Berlin, Seoul, New York, Dublin, Madrid, Mumbai, Toronto,
    Sydney, Rome, Beijing, Vienna, Lagos, Hong Kong, Prague, Chicago, Athens, Dubai, San Diego, Moscow, Bangkok, Warsaw,
    Boston, Shanghai, Geneva, Manila, Cape Town, Denver, Buenos Aires, London, Jakarta, Milan, Helsinki, Osaka, Havana,
    Chengdu, Seattle, Munich, Istanbul, Santiago, Los Angeles, Hanoi, Glasgow, Delhi, Zurich, Houston, Brisbane, Naples,
    Wuhan, Stockholm, Amsterdam, Baghdad, Calgary, Dallas, Edinburgh, Florence, Hamburg, Jerusalem, Karachi, Liverpool,
    Miami, Nanjing, Ottawa, Perth, Quito, Riyadh, Singapore, Tehran, Valencia, Wellington, Atlanta, Barcelona,
    Copenhagen, Detroit, Frankfurt, Kyoto, Leeds, Melbourne, Montreal, Orlando, Phoenix, Rotterdam, Shenzhen, Taipei,
    Vancouver, Venice, Ankara, Brussels, Budapest, Casablanca, Dhaka, Kabul, Las Vegas, Lyon, Manchester, Nashville,
    Oxford, Portland, Seville, Tunis, Auckland, Belfast, Cologne, Doha, Guangzhou, Honolulu]
  person: [Alice, Omar, Wei, Grace, Pedro, Nina, Hassan, Tom, Yuki, Maria, Ivan, Priya, Lucas, Emma, Chen, Sofia, David,
    Fatima, Jack, Mei, Victor, Laura, Ahmed, Kate, Diego, Anna, Raj, Helen, Marco, Zoe, Sam, Lina, Oscar, Julia, Kenji,
    Amir, Bella, Carlos, Daniel, Elena, Felix, George, Hannah, Isaac, James, Karen, Leo, Monica, Noah, Olivia, Peter,
    Rachel, Simon, Tara, Umar, Vera, Walter, Xavier, Yusuf, Zara, Bruno, Clara, Dennis, Eva, Frank, Hugo, Irene, Jorge,
    Lucy, Miguel]
  language: [French, German, Chinese, Italian, Spanish, Japanese, Portuguese, Korean, Arabic, Dutch, Polish, Greek,
    Russian, Swedish, Hindi, Turkish, Thai, Danish, Czech, Finnish, Hungarian]
  phrase: [good morning, thank you, see you soon, happy birthday, I am lost, the bill please, nice to meet you,
    where is the station, I like tea, good luck, turn left, my bag is heavy, call a doctor, the door is open,
    two tickets, I need water, welcome home, we are late, how much is this, sleep well, the soup is cold, no sugar,
    come with me, excuse me, a table for four, I love music, wait here, she reads a book, have a nice trip,
    keep the change, the train is full, close the window, well done, this is my friend, green apples]
  title: [Dentist, Team lunch, Yoga class, Piano lesson, Book club, Flight home, Job interview, Tax deadline, Haircut,
    Board meeting, Garden party, Car service, Football match, Eye exam, Sprint demo, Wedding, Museum visit, Movie night,
    Code review, Family dinner, Swimming, Concert, Bank appointment, Chess game, School play, Product launch,
    Dance practice, Camping trip]
  date: ["2031-01-14", "2031-02-03", "2031-03-27", "2031-04-09", "2031-05-21", "2031-06-30", "2031-07-12", "2031-08-05",
    "2031-09-18", "2031-10-24", "2031-11-07", "2031-12-16", "2032-01-29", "2032-02-11", "2032-03-06", "2032-04-23",
    "2032-05-02", "2032-06-15", "2032-07-28", "2032-08-19", "2032-09-01", "2032-10-13", "2032-11-26", "2032-12-08",
    "2033-01-20", "2033-02-17", "2033-03-31", "2033-04-04"]
  n: {low: 2, high: 400}
  food: [pizza, sushi, noodles, tacos, dumplings, curry, salad, coffee, burgers, soup, cake, bread, rice, pancakes]

requests:
  weather:
    say:
      - What's the weather in {city}?
      - How warm is it in {city}?
      - Is it raining in {city}?
      - Tell me what the weather is like in {city}.
      - "{city} weather, please."
      - Do I need an umbrella in {city}?
      - How is the weather over in {city} today?
      - What is the temperature in {city} right now?
      - Check the forecast for {city}.
      - I'm flying to {city}. Is it cold there?
      - Is it sunny in {city} at the moment?
      - Give me the current conditions in {city}.
      - How hot is {city} today?
      - I'd like to know the temperature in {city}.
      - Can you look up the weather for {city}?
      - Is the sky clear in {city}?
      - Should I wear a coat in {city}?
      - How cold does it feel in {city} now?
      - I live in {city}. What's it like outside?
      - Any wind or rain in {city} this morning?
      - Is it cloudy or warm in {city}?
      - How cold is it in {city}?
      - Look up the temperature in {city}.
      - What is it like outside in {city} now?
      - Is it freezing in {city}?
      - Tell me how hot it is in {city}.
      - Show me the weather in {city}.
      - What is the sky doing in {city}?
    steps: &weather [[get_weather: {city: "{city}"}]]
    reply: &weather_reply It is {result[sky]} and {result[temperature]} degrees in {city}.

  weather_fahrenheit:
    say:
      - What's the weather in {city} in fahrenheit?
      - How warm is {city}? Use fahrenheit.
      - In fahrenheit, what is the temperature in {city}?
      - Give me the {city} temperature in fahrenheit.
      - "{city} weather, fahrenheit please."
      - I prefer Fahrenheit. How cold is it in {city}?
      - How hot is it in {city}, in degrees fahrenheit?
      - Check the weather in {city} and answer in Fahrenheit.
      - How many degrees fahrenheit is it in {city}?
      - Fahrenheit reading for {city}, please.
      - Using fahrenheit, tell me the weather for {city}.
      - I need the fahrenheit temperature for {city}.
      - Is it warm in {city}? Fahrenheit, not celsius.
      - Can I get the forecast for {city} in Fahrenheit?
      - Tell me the temperature of {city} in fahrenheit.
      - Show me {city}'s weather in fahrenheit.
      - With fahrenheit as the unit, how warm is {city}?
      - What does the thermometer say in {city}, in fahrenheit?
      - Look up {city} weather in Fahrenheit.
      - How cold is {city} in fahrenheit?
      - Report the weather in {city} in degrees Fahrenheit.
    steps: [[get_weather: {city: "{city}", unit: fahrenheit}]]
    reply: *weather_reply

  air:
    say:
      - What's the air quality in {city}?
      - How polluted is {city} today?
      - Is the air clean in {city}?
      - Tell me about the pollution in {city}.
      - "{city} AQI, please."
      - Is there smog in {city}?
      - How is the air quality over in {city} today?
      - Check the pollution index for {city}.
      - Do I need a smog mask in {city}?
      - I have asthma. Is the air safe in {city}?
      - What is the AQI in {city} right now?
      - Give me the air pollution level of {city}.
      - How bad is the smog in {city}?
      - I'd like to know how polluted the air in {city} is.
      - Can you look up the air index for {city}?
      - Is the air in {city} healthy to breathe?
      - I live in {city}. How dirty is the air?
      - Any smog problems in {city} this morning?
      - Is pollution high in {city} at the moment?
      - How clean is the air in {city}?
      - Find the current AQI reading for {city}.
    steps: [[get_air_quality: {city: "{city}"}]]
    reply: The air in {city} is {result[level]}, at {result[aqi]}.

  add:
    say:
      - What is {n} plus {n2}?
      - Add {n} and {n2}.
      - Give me the sum of {n} and {n2}.
      - How much is {n} plus {n2}?
      - I have {n} coins and get {n2} more. What is the total?
      - Can you total {n} and {n2}?
      - Please add up {n} and {n2} for me.
    steps: [[calculate: {expression: "{n} + {n2}"}]]
    reply: &number_reply That is {result[result]}.

  multiply:
    say:
      - What is {n} times {n2}?
      - Multiply {n} by {n2}.
      - Give me the product of {n} and {n2}.
      - How much is {n} multiplied by {n2}?
      - "{n} times {n2}, please."
      - Can you multiply {n} and {n2}?
      - I need to know {n} times {n2}.
    steps: [[calculate: {expression: "{n} * {n2}"}]]
    reply: *number_reply

  formula:
    say:
      - Calculate {n} - {n2} / {n3}.
      - What is {n} - {n2} / {n3}?
      - "Work this out: {n} - {n2} / {n3}"
      - Solve {n} - {n2} / {n3} for me.
      - "{n} - {n2} / {n3} = ?"
      - Can you evaluate {n} - {n2} / {n3}?
      - Compute {n} - {n2} / {n3}, please.
    steps: [[calculate: {expression: "{n} - {n2} / {n3}"}]]
    reply: *number_reply

  translate:
    say:
      - Translate "{phrase}" into {language}.
      - How do you say "{phrase}" in {language}?
      - What is "{phrase}" in {language}?
      - Please put "{phrase}" in {language}.
      - In {language}, how would I say "{phrase}"?
      - Give me the {language} for "{phrase}".
      - I need "{phrase}" translated to {language}.
      - '"{phrase}" in {language}, please.'
      - Can you turn "{phrase}" into {language}?
      - Write "{phrase}" in {language} for me.
      - What's the {language} way to say "{phrase}"?
      - My friend speaks {language}. Translate "{phrase}".
      - Convert "{phrase}" to {language}.
      - Tell me how "{phrase}" is said in {language}.
    steps: [[translate: {text: "{phrase}", language: "{language}"}]]
    reply: &translation_reply It is "{result[translation]}".

  mail:
    say:
      - Read the latest mail from {person}.
      - Did {person} email me?
      - What did {person} write to me?
      - Show me the newest email from {person}.
      - Any mail from {person}?
      - Open {person}'s last message.
      - Check whether {person} sent me an email.
      - Look in my inbox for a message from {person}.
      - "{person} sent me something. What does it say?"
      - Can you fetch the email that {person} sent?
      - What is {person}'s latest mail about?
      - I'm expecting a message from {person}. Has it come?
      - Pull up the most recent email by {person}.
      - I'd like to see the last mail {person} wrote.
      - What is in the email from {person}?
      - Tell me what {person}'s mail says.
      - Has {person} written to me lately?
      - Bring up the message {person} sent.
      - Read me {person}'s email.
      - What was the last mail from {person} about?
      - Is there anything from {person} in my inbox?
    steps: [&mail [read_mail: {sender: "{person}"}]]
    reply: "{person} wrote about {result[subject]} on {result[date]}."

  event:
    say:
      - Add "{title}" to my calendar on {date}.
      - Schedule "{title}" for {date}.
      - Put "{title}" in the calendar for {date}.
      - Please book "{title}" on {date} in my calendar.
      - On {date} I have "{title}". Save it.
      - Create an event called "{title}" on {date}.
      - Make a calendar entry for "{title}" on {date}.
      - 'New event: "{title}", {date}.'
      - Remind me of "{title}" on {date}.
      - Can you note "{title}" down for {date}?
      - I need "{title}" on my schedule for {date}.
      - Block {date} for "{title}".
      - Set up "{title}" on {date}, please.
      - For {date}, add the event "{title}".
      - Book "{title}" for {date}.
      - I have "{title}" on {date}, so put it on my schedule.
      - Save "{title}" for {date} in my diary.
      - Pencil in "{title}" on {date}.
      - My calendar needs "{title}" on {date}.
      - Could you enter "{title}" for {date}?
      - Plan "{title}" for me on {date}.
    steps: [[add_event: {title: "{title}", date: "{date}"}]]
    reply: &saved It is in your calendar.

  two_cities:
    say:
      - What's the weather in {city} and {city2}?
      - Compare the weather in {city} and {city2}.
      - Is it warmer in {city} or in {city2}?
      - Tell me the weather for both {city} and {city2}.
      - Check the temperature in {city}, and also in {city2}.
      - "Weather for {city} and {city2}, please."
      - How is the weather in {city} and in {city2} today?
      - Is it raining in {city} or {city2}?
      - I need the forecast for {city} as well as {city2}.
      - Which is colder now, {city} or {city2}?
      - Look up the temperatures in {city} and {city2}.
      - I'm going from {city} to {city2}. What's the weather in each?
      - How hot are {city} and {city2}?
      - Give me the forecasts for {city} and for {city2}.
    steps: [[get_weather: {city: "{city}"}, get_weather: {city: "{city2}"}]]
    reply: "{city} has {results[0][temperature]} degrees, {city2} {results[1][temperature]}."

  out_of_scope:
    say:
      - Book me a flight to {city}.
      - Order some {food} for me.
      - Call {person} on the phone.
      - Find me a hotel in {city}.
      - Play some music.
      - Send {n} dollars to {person}.
      - Get me a taxi to the airport in {city}.
      - Turn off the lights.
      - How is the traffic in {city}?
      - What is Apple's share price?
      - Buy {n} boxes of {food}.
      - Who won the football match in {city}?
      - Set an alarm for seven.
      - Reserve a table for {food} tonight.
      - Can you rent a car for me in {city}?
      - Where is my parcel?
      - Take a photo of {person}.
      - Lock the front door.
      - Show me a map of {city}.
      - Find a recipe for {food}.
      - Pay my electricity bill.
      - What is {person}'s phone number?
      - I need train tickets to {city}.
      - Print my boarding pass.
      - What are the best museums in {city}?
      - Check my bank balance.
      - Tell me today's news.
      - Start a video chat with {person}.
      - Find a good restaurant in {city}.
      - What are the top sights in {city}?
      - How many people live in {city}?
      - Which shops are open in {city} today?
      - Look up apartments for rent in {city}.
      - Is there a pharmacy near me in {city}?
      - What time is it in {city}?
      - Get me {n} portions of {food}.
      - Where can I park in {city}?
      - Find cheap {food} in {city}.
      - Text {person} that I am late.
      - Which films are showing in {city}?
      - Search for jobs in {city}.
      - Wake me up in {n} minutes.
    reply: Sorry, I have no tool for that.

  weather_nowhere:
    say:
      - What's the weather?
      - Is it going to rain?
      - How warm is it today?
      - Tell me what the weather is like.
      - Weather, please.
      - Do I need an umbrella?
      - How is the weather today?
      - What is the temperature right now?
      - Check the forecast.
      - Is it cold outside?
      - Is it sunny at the moment?
      - Can you look up the weather for me?
      - Should I wear a coat?
      - I'd like to know the temperature.
      - What's it like outside?
      - Tell me the forecast.
      - Will it be warm this afternoon?
      - Is the sky cloudy now?
      - Give me the current conditions.
      - How hot is it at the moment?
      - Any rain on the way?
    reply: Which city do you mean?

  city_given:
    say: ["{city}.", "In {city}.", "I'm in {city}.", "Oh, {city}.", "{city}, please.", "I mean {city}.", "For {city}."]
    steps: *weather
    reply: *weather_reply

  weather_elsewhere:
    say: &elsewhere
      - And in {city2}?
      - What about {city2}?
      - Now {city2}, please.
      - How about in {city2}?
      - Same for {city2}.
      - Check {city2} too.
      - And for {city2} as well?
    steps: [[get_weather: {city: "{city2}"}]]
    reply: It is {result[sky]} and {result[temperature]} degrees in {city2}.

  air_elsewhere:
    say: *elsewhere
    steps: [[get_air_quality: {city: "{city2}"}]]
    reply: The air in {city2} is {result[level]}, at {result[aqi]}.

  air_there:
    say:
      - And the air quality there?
      - Is it polluted there?
      - How clean is the air?
      - What about the pollution?
      - Any smog in that city?
      - Check its AQI too.
      - How is the air over there?
    steps: [[get_air_quality: {city: "{city}"}]]
    reply: The air in {city} is {result[level]}, at {result[aqi]}.

  save_it:
    say:
      - Add it to my calendar.
      - Schedule that.
      - Put that in the calendar, please.
      - Please save it to my calendar.
      - Create an event for it.
      - Can you note it in my schedule?
      - Make a calendar entry for that.
    steps: [&save [add_event: {title: "{result[subject]}", date: "{result[date]}"}]]
    reply: *saved

  multiply_that:
    say:
      - Multiply that by {n3}.
      - Now times {n3}.
      - What is that times {n3}?
      - And multiplied by {n3}?
      - Take the result times {n3}.
      - Can you multiply it by {n3}?
      - Then multiply the answer by {n3}.
    steps: [[calculate: {expression: "{result[result]} * {n3}"}]]
    reply: *number_reply

  thanks:
    say: [Thanks!, "Great, thank you.", That's all I needed., "Perfect, thanks a lot.", "OK, bye.", That helps.,
      Many thanks for that.]
    reply: You're welcome.

  mail_to_calendar:
    say:
      - Read {person}'s mail and add the meeting to my calendar.
      - Check the email from {person}, then schedule it.
      - "{person} emailed me about an event. Put it in my calendar."
      - Open the last message from {person} and save the event to my calendar.
      - Schedule whatever {person} invited me to by mail.
      - Add the event in {person}'s latest email to the calendar.
      - Look at the mail from {person} and put its meeting on my calendar.
      - Find {person}'s message and create an event from it.
      - Can you read what {person} sent and note it in my schedule?
      - Get the invitation that {person} mailed and add it to my calendar.
      - See what {person} wrote, then make a calendar entry for it.
      - There's an email from {person}. Book that meeting in my calendar.
      - Put the date from {person}'s mail in my schedule.
      - Fetch {person}'s newest email, then add its event to the calendar.
    steps: [*mail, *save]
    reply: *saved

  translate_mail:
    say:
      - Read {person}'s mail and translate its subject into {language}.
      - Check the email from {person}, then give me the subject in {language}.
      - "{person} emailed me. What is the subject in {language}?"
      - Open the last message from {person} and put its subject in {language}.
      - Translate the subject of {person}'s latest mail to {language}.
      - In {language}, what is the subject of the email from {person}?
      - Look at the mail from {person} and translate the subject to {language}.
      - Find {person}'s message and turn its subject into {language}.
      - Can you read what {person} sent and say the subject in {language}?
      - I need the subject of {person}'s email in {language}.
      - See what {person} wrote, then translate the subject line into {language}.
      - There's an email from {person}. Write its subject in {language}.
      - Give me a {language} translation of the subject of {person}'s mail.
      - Fetch {person}'s newest email, then convert its subject to {language}.
    steps: [*mail, [translate: {text: "{result[subject]}", language: "{language}"}]]
    reply: *translation_reply
