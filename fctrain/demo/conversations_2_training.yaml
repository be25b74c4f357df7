# What only the training split of `demo:2` has. No phrasing or value here may be a held-out one of the other two files.
# Stored runs hold a fingerprint of the rows, so they must not change.

# A small model's mistakes are mostly about whether to call and whether to add `unit`, so those requests weigh more here
# than in the held-out splits.
plots:
  - {requests: [weather], weight: 4}
  - {requests: [weather_fahrenheit], weight: 3}
  - {requests: [weather_then_fahrenheit]}
  - {requests: [weather_and_stop]}
  - {requests: [air], weight: 3}
  - {requests: [add], weight: 2}
  - {requests: [multiply]}
  - {requests: [formula]}
  - {requests: [translate], weight: 2}
  - {requests: [mail], weight: 3}
  - {requests: [event], weight: 3}
  - {requests: [two_cities], weight: 2}
  - {requests: [out_of_scope], weight: 17}
  - {requests: [weather_nowhere], weight: 5}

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

# With so many names that few come up twice, the model has to copy a name and cannot recall it.
values:
  city: [Aarhus, Aberdeen, Abuja, Accra, Adelaide, Agra, Albany, Algiers, Almaty, Amman, Anchorage, Antwerp, Aspen, Asuncion,
    Austin, Avignon, Baku, Baltimore, Bamako, Bangalore, Basel, Beirut, Belgrade, Bergen, Bilbao, Birmingham, Bogota, Boise,
    Bologna, Bordeaux, Bratislava, Bremen, Brighton, Bristol, Bruges, Bucharest, Buffalo, Busan, Cambridge, Canberra, Cancun,
    Caracas, Cardiff, Charlotte, Chennai, Chongqing, Christchurch, Cincinnati, Cleveland, Colombo, Cordoba, Cork, Cusco,
    Dakar, Dalian, Damascus, Darwin, Dijon, Dortmund, Dresden, Dundee, Durban, Edmonton, El Paso, Exeter, Faro, Fresno,
    Fukuoka, Galway, Gdansk, Genoa, Ghent, Gothenburg, Granada, Graz, Guadalajara, Haifa, Halifax, Hangzhou, Harare, Harbin,
    Hiroshima, Hobart, Hyderabad, Ibiza, Indianapolis, Innsbruck, Islamabad, Izmir, Jaipur, Jeddah, Johannesburg, Juneau,
    Kampala, Kansas City, Kathmandu, Khartoum, Kigali, Kingston, Kobe, Kolkata, Krakow, Kuala Lumpur, Kunming, Kyiv, La Paz,
    Lahore, Lausanne, Leipzig, Lille, Ljubljana, Louisville, Luanda, Lusaka, Luxor, Macau, Madison, Malaga, Maputo,
    Marrakesh, Marseille, Medellin, Memphis, Mexico City, Milwaukee, Minneapolis, Minsk, Mombasa, Monaco, Monterrey,
    Montevideo, Muscat, Nagoya, Nantes, Nassau, New Orleans, Newcastle, Nicosia, Norwich, Nottingham, Nuremberg, Oakland,
    Odessa, Omaha, Palermo, Panama City, Penang, Philadelphia, Phuket, Pisa, Pittsburgh, Plymouth, Porto, Pretoria, Pune,
    Qingdao, Quebec, Rabat, Raleigh, Recife, Reno, Reykjavik, Richmond, Riga, Rio de Janeiro, Sacramento, Salt Lake City,
    Salzburg, San Antonio, San Francisco, Santa Fe, Sao Paulo, Sapporo, Sarajevo, Savannah, Sheffield, Skopje, Southampton,
    Strasbourg, Stuttgart, Suzhou, Tallinn, Tampa, Tangier, Tashkent, Tbilisi, Tel Aviv, Tianjin, Tijuana, Tirana, Toledo,
    Toulouse, Tripoli, Tucson, Tulsa, Turin, Uppsala, Utrecht, Verona, Vilnius, Washington, Wichita, Winnipeg, Xiamen,
    Yangon, Yerevan, Yokohama, Zagreb, Zanzibar, Zaragoza]
  person: [Aaron, Abigail, Adrian, Aisha, Akira, Albert, Amanda, Andrea, Angela, Anton, Arjun, Arthur, Astrid, Barbara, Beatrice,
    Benjamin, Bianca, Boris, Brenda, Brian, Camila, Caroline, Cecilia, Charles, Chloe, Colin, Connor, Dmitri, Dolores, Dorothy,
    Douglas, Dylan, Edgar, Edward, Eleanor, Emilio, Enrique, Eric, Esther, Ethan, Farah, Fernando, Fiona, Freya, Gabriel,
    Gavin, Gerald, Giulia, Gloria, Gordon, Greta, Gustavo, Harold, Heidi, Henry, Hiroshi, Howard, Ibrahim, Igor, Ingrid,
    Isabel, Jacob, Jamal, Jasmine, Javier, Jennifer, Jessica, Joanna, Judith, Karim, Keith, Kevin, Kofi, Kyle, Lars, Layla,
    Leonard, Liam, Linda, Lorenzo, Louise, Lydia, Magnus, Malik, Margaret, Martin, Mateo, Megan, Melissa, Mohammed, Nadia,
    Naomi, Natalie, Nathan, Nikolai, Norman, Olga, Owen, Pablo, Patricia, Paula, Philip, Quentin, Rafael, Ramona, Rebecca,
    Ricardo, Roger, Rosa, Ruth, Sakura, Samira, Sandra, Sanjay, Sergei, Sharon, Stefan, Susan, Sven, Tariq, Teresa, Theodore,
    Tiffany, Tobias, Ursula, Valerie, Vincent, Wendy, Xiaoming, Yasmin, Yvonne, Zachary]
  language: [Bengali, Bulgarian, Catalan, Croatian, Estonian, Hebrew, Icelandic, Indonesian, Irish, Latin, Latvian, Malay,
    Norwegian, Persian, Punjabi, Romanian, Serbian, Slovak, Swahili, Tagalog, Tamil, Ukrainian, Urdu, Vietnamese, Welsh, Zulu]
  phrase: [good night, please sit down, what is your name, the shop is closed, I feel sick, one coffee, it is raining, follow me,
    our room is small, help me, see you tomorrow, the cat is asleep, fresh bread, I have two sisters, not today, speak slowly,
    he missed the bus, red wine, the key is missing, merry Christmas, can I pay by card, a warm coat, read the menu]
  title: [Budget talk, Vet visit, Tennis, Parents evening, Rent due, Choir rehearsal, Blood test, Pottery class, Marathon,
    Graduation, Office move, Quiz night, Driving test, Picnic, Sales pitch, Anniversary, Ski weekend, Plumber, Art fair,
    Spanish exam, Client dinner, Hiking, Kickoff call, Wine tasting]

requests:
  # Near twins: each begins as `weather` does, and only its second sentence says whether to add the unit.
  weather_then_fahrenheit:
    extends: weather
    say: [Fahrenheit would be best., I think in fahrenheit., Make it Fahrenheit., Degrees fahrenheit if you can.,
      I only understand fahrenheit., Fahrenheit is my unit., Say it in Fahrenheit., Stick to fahrenheit.]
    steps: [[get_weather: {city: "{city}", unit: fahrenheit}]]
    reply: &weather_reply It is {result[sky]} and {result[temperature]} degrees in {city}.

  weather_and_stop:
    extends: weather
    say: [A rough figure will do., I'm packing my bag., Keep it short., I'm going for a walk., My sister lives there.,
      I land there tonight., Be quick if you can., We have a picnic planned.]
    steps: [[get_weather: {city: "{city}"}]]
    reply: *weather_reply

  weather:
    say: ["Is it snowing in {city}?", "Will I get wet in {city} today?", "How many degrees is it in {city}?",
      "Is it foggy over {city}?", "{city} forecast", "Get me the {city} weather report.", "Is it chilly in {city} tonight?",
      "Do I need a jacket for {city}?", "How's the weather looking in {city}?", "Is the sun out in {city}?",
      "My trip to {city} starts today. Is it warm there?", "I wonder if it's stormy in {city}."]

  weather_fahrenheit:
    say: ["Fahrenheit please: what's it like in {city}?", "I use fahrenheit. Is it cold in {city}?",
      "Get me the Fahrenheit forecast for {city}.", "What's the fahrenheit figure for {city} today?",
      "Answer in fahrenheit. How is the weather in {city}?", "{city} temperature, Fahrenheit.",
      "In degrees Fahrenheit, is it hot in {city}?", "Fetch the fahrenheit weather report of {city}.",
      "Switch to fahrenheit and check {city}.", "How chilly is {city} on the fahrenheit scale?"]

  air:
    say: ["Is it smoggy in {city}?", "Can I go running in {city}, or is the air bad?", "Get me the {city} pollution report.",
      "{city} air quality", "How fresh is the air around {city}?", "Are the fumes bad in {city} today?",
      "I wonder how high the AQI is in {city}.", "Show me the smog level for {city}."]

  add:
    say: ["Add together {n} and {n2}.", "What's {n} added to {n2}?", "Increase {n} by {n2}.", "Find the sum of {n} and {n2}.",
      "I read {n} pages and then {n2} more. How many is that?", "Can you add {n} with {n2}?", "Tell me {n} plus {n2}."]

  multiply:
    say: ["Find {n} multiplied with {n2}.", "{n} rows hold {n2} chairs each. How many chairs are there?",
      "Tell me the result of {n} times {n2}.", "Take {n} times {n2}."]

  translate:
    say: ['Say "{phrase}" in {language}.', 'Render "{phrase}" in {language}.', 'How would a {language} speaker say "{phrase}"?',
      '{language} translation of "{phrase}"', 'I want to write "{phrase}" in {language}.', 'Change "{phrase}" into {language}.']

  mail:
    say: ["What does {person} want in that email?", "Get {person}'s latest email.", "Have I got mail from {person}?",
      "I'd like to read what {person} sent.", "Display the last email that came from {person}.",
      "{person} says there's a message for me. Read it out.", "See if {person} mailed me.", "Latest email from {person}, please."]

  event:
    say: ['Reserve {date} for "{title}".', 'Mark {date} as "{title}".', 'Keep {date} free for "{title}".',
      '"{title}" is on {date}. Add it.', 'Write "{title}" into my agenda for {date}.', 'Book me in for "{title}" on {date}.',
      'Log "{title}" under {date}.', 'Do not let me forget "{title}" on {date}.']

  two_cities:
    say: ["Is it sunny in {city}? And in {city2}?", "{city} and {city2}: how warm are they?",
      "Show me the conditions in {city} and {city2}.", "Where is it hotter, in {city} or {city2}?"]

  mail_to_calendar:
    say: ["{person} sent an invitation. Save it in my diary.", "Read the message from {person} and schedule its event.",
      "Make an event out of {person}'s last email.", "Whatever {person} mailed about, put it on my calendar.",
      "Check what {person} sent, and enter the meeting in my agenda.", "Block the date that {person} emailed me."]

  translate_mail:
    say: ["Read what {person} mailed and render the subject in {language}.", "What is {person}'s subject line in {language}?",
      "{person} wrote to me. Translate the subject into {language}.", "Show me the subject of {person}'s message in {language}."]

  weather_nowhere:
    say: ["Is it snowing?", "Will I get wet today?", "How many degrees is it?", "Is it foggy out there?", "Forecast, please.",
      "Get me the weather report.", "Is it chilly tonight?", "Do I need a jacket?", "Is the sun out?", "I wonder if it's stormy.",
      "Is the sky clear?", "How cold does it feel now?", "Any wind this morning?", "What is the weather doing?",
      "How warm is it over here?", "Give me the temperature.", "Tell me if it is cloudy.", "What are the conditions like?"]

  # Most of these name a city, a person or a number, as the requests for the tools do.
  out_of_scope:
    say: ["How old is {person}?", "Phone {person} now.", "Write a letter to {person}.", "What does {person} do for a living?",
      "Block {person} on my phone.", "Is {person} married?", "Tell {person} to wait for me.", "Where is {person} right now?",
      "Send flowers to {person}.", "What is {person}'s favourite colour?", "Add {person} to my contacts.",
      "Pay {person} back.", "Leave {person} a voicemail.", "Show me {person}'s holiday photos.", "Ask {person} to pick me up.",
      "Dial {person}'s mobile.", "Did {person} pass the exam?", "Forward my slides to {person}.", "Wish {person} good luck for me.",
      "What car does {person} drive?", "Lend {person} my {thing}.", "Get me {person} on the line.", "How tall is {person}?",
      "Check whether {person} is at home.", "Let {person} know that I have left.", "Look up {person}'s address.",
      "Is {person} online?", "Follow {person} on social media.", "When does {person} finish work?", "Buzz {person} for me.",
      "How old is {city}?", "Is {city} safe at night?", "What country is {city} in?", "How is the food in {city}?",
      "Check the petrol price in {city}.", "Is there a metro in {city}?", "What is the average salary in {city}?",
      "How good are the schools in {city}?", "Tell me about the culture of {city}.", "Which river runs through {city}?",
      "How busy is the airport in {city} today?", "What is happening in {city} right now?", "Look up the tax rate for {city}.",
      "Are the banks open in {city}?", "How big is {city}?", "Give me a list of parks in {city}.", "Is {city} worth a visit?",
      "I'm moving to {city}. Find me a flat.", "Do I need a visa for {city}?", "What is the area code of {city}?",
      "How bad are the roads in {city}?", "Can you look up hostels for {city}?", "Show me the election results in {city}.",
      "What is the unemployment level in {city}?", "Any festivals in {city} this month?", "Drive me to {city}.",
      "Is there a ferry from {city} to {city2}?", "Compare house prices in {city} and {city2}.", "{city} tourist tips, please.",
      "I live in {city}. Who is a good plumber?", "Withdraw {n} dollars.", "Print {n} copies of my report.",
      "Set the oven to {n} degrees.", "Add {n} songs to my playlist.", "Go to page {n}.", "Charge my {thing}.",
      "Repair my {thing}.", "Where did I leave my {thing}?", "Put {food} on my shopping list.", "Is {food} healthy?",
      "Close the curtains.", "Turn the volume down.", "Start the washing machine.", "Water the plants.", "Restart the router.",
      "Check my blood pressure.", "What is my password?", "Read me the sports results.", "Is the lift working?",
      "How is the stock market today?", "Switch on the radio.", "Feed the dog.", "Update my software.", "Scan this receipt."]
