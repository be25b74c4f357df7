# What `demo:2` changes in conversations.yaml. Its phrasings and values are added at the end of that file's lists, so
# that file's held-out entries stay held out. Stored runs hold a fingerprint of the rows, so they must not change.
answered: 0.3
unrelated: 0.45

plots:
  - {requests: [weather], weight: 4}
  - {requests: [weather_fahrenheit], weight: 2}
  - {requests: [air], weight: 3}
  - {requests: [add]}
  - {requests: [multiply]}
  - {requests: [formula]}
  - {requests: [translate], weight: 3}
  - {requests: [mail], weight: 3}
  - {requests: [event], weight: 3}
  - {requests: [two_cities], weight: 2}
  - {requests: [out_of_scope], weight: 9}
  - {requests: [weather_nowhere], weight: 2}

  - {requests: [weather, weather_elsewhere]}
  - {requests: [air, air_elsewhere]}
  - {requests: [weather, air_there]}
  - {requests: [weather_nowhere, city_given]}
  - {requests: [mail, save_it]}
  - {requests: [add, multiply_that]}
  - {requests: [translate, thanks]}

  - {requests: [mail_to_calendar], weight: 2}
  - {requests: [translate_mail], weight: 2}
  - {requests: [mail_and_stop]}
  - {requests: [mail_then_save]}
  - {requests: [mail_then_translate]}

values:
  place: [gym, bakery, library, cinema, dentist, hostel, bookshop, swimming pool, post office, barber, park, market,
    hospital, bike shop, cafe, theatre, laundry, petrol station, zoo, school, florist]
  thing: [umbrella, laptop, coat, bicycle, phone charger, guitar, desk, camera, backpack, lamp, kettle, watch, tent, sofa]

requests:
  # Near twins: each begins as `mail` does, and only its second sentence says whether to go on.
  mail_and_stop:
    extends: mail
    say: [Just tell me what it says., That's all I need., I only want to read it., Thanks in advance., I'm curious.,
      Nothing else., I just want to know., It might be important., I haven't seen it yet., A short summary is enough.,
      No need to do more., I missed it this morning., Only read it for now., I've been away all day.]
    steps: [&mail [read_mail: {sender: "{person}"}]]
    reply: "{person} wrote about {result[subject]} on {result[date]}."

  mail_then_save:
    extends: mail
    say: [Then add it to my calendar., Put the meeting in my calendar., And schedule the event., Save its date to my calendar.,
      Then create an event from it., Please book that meeting for me., After that put it on my schedule.,
      Make a calendar entry for it too., Note the event in my diary., I want it in my calendar.,
      Also add the event to my schedule., Then save the meeting., Schedule it as well., Add the meeting to the calendar too.]
    steps: [*mail, [add_event: {title: "{result[subject]}", date: "{result[date]}"}]]
    reply: It is in your calendar.

  mail_then_translate:
    extends: mail
    say: ["Then translate the subject into {language}.", "Give me its subject in {language}.", "I need the subject in {language}.",
      "Put the subject line in {language}.", "And say the subject in {language}.", "Translate its subject to {language} too.",
      "Then write its subject in {language}."]
    steps: [*mail, [translate: {text: "{result[subject]}", language: "{language}"}]]
    reply: It is "{result[translation]}".

  add:
    say: ["What do {n} and {n2} add up to?", "Sum {n} and {n2}.", "{n} plus {n2}, please.", "Add {n} to {n2}.",
      "I need the total of {n} and {n2}.", "Work out {n} plus {n2}.", "What do I get if I add {n} and {n2}?"]

  multiply:
    say: ["Work out {n} times {n2}.", "What do I get if I multiply {n} by {n2}?", "What is the product of {n} and {n2}?",
      "Please multiply {n} with {n2}.", "I have {n} boxes of {n2} pens. How many pens is that?",
      "Calculate {n} times {n2}.", "How much is {n} times {n2}?"]

  out_of_scope:
    say:
      - Where is the nearest {place} in {city}?
      - Order me a new {thing}.
      - Is there a good {place} in {city}?
      - How much does a {thing} cost in {city}?
      - When does the {place} in {city} open?
      - Sell my old {thing}.
      - Book a room in {city} for {n} nights.
      - What is the population of {city}?
      - Send an email to {person}.
      - Give me directions to the {place}.
      - Who is the mayor of {city}?
      - Delete my photos.
      - How far is {city} from {city2}?
      - What currency do they use in {city}?
      - Turn up the heating.
      - Tell me the history of {city}.
      - Invite {person} to dinner.
      - How long is the flight to {city}?
      - Check the train times to {city}.
      - What is the exchange rate today?
      - Show me pictures of {city}.
      - Transfer {n} euros to my savings.
      - Is {city} expensive to live in?
      - Get {food} delivered to my house.
      - When is {person}'s birthday?
      - Start a timer for {n} seconds.
      - What should I see in {city}?
      - Can you renew my passport?
      - Look up the bus routes in {city}.
      - How do I cook {food}?
      - Is my flight to {city} delayed?
      - Buy {person} a {thing}.
      - What's on TV tonight?
      - Tell me the local time in {city}.
      - Where does {person} live?
      - Cancel my order for the {thing}.
      - Are there any concerts in {city} this week?
      - Open the garage door.
      - What is the crime rate in {city}?
      - How many calories are in {food}?
      - Check the rent prices in {city}.
      - Ring {person} for me.
      - Which language do they speak in {city}?
      - I need a lift to the {place}.
      - Post a photo of my {thing} online.
      - How is the nightlife in {city}?
      - Book a doctor's visit in {city}.
      - What is the price of gold?
      - Is the {place} open right now?
      - Find me a tour guide in {city}.
      - Track my {thing} delivery.
      - Give me the postcode of {city}.
      - Reserve {n} seats at the theatre.
      - Can you back up my laptop?
      - What is {city} famous for?
      - Share my location with {person}.

  weather_nowhere:
    say: ["How cold is it?", "Is it raining?", "Show me the weather.", "What's the temperature outside?", "Is it windy today?",
      "How's the weather looking?", "Look up the forecast, please.", "Is it warm out?", "Tell me how hot it is.",
      "Is it freezing today?", "What is the sky doing?", "Can I get the weather?", "Is it nice outside?", "I need today's forecast."]
