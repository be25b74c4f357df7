# An English phrasebook for the desk tools, which covers every kind of conversation. To generate rows from it:
# fctrain data synth --tools fctrain.demo.desk_tools --phrasebook examples/desk_en.yaml --out desk.jsonl
values:
  parcel: [SF1029384756, UP5647382910, DH8812004571, YT3300917264, FX7150248839, ZT4096125873, EM2718281828]
  address: [ana@example.com, li.wei@example.org, omar@example.net, ops@example.com, kate@example.org, raj@example.net]
  topic: [electric cars, the housing market, chip exports, coffee prices, space travel, wind power, rail strikes]
  note: [The meeting is moved to Friday, I will be ten minutes late, The invoice is paid, Please call me back]
  subject: [Quick update, Schedule, Reminder, Good news]
  status: [in transit, out for delivery, held at customs]
  days: {low: 2, high: 9}

results:
  get_shipment_status: {status: "{status}", days_left: "{days}"}
  search_news: {headlines: ["What is next for {arguments[topic]}"]}
  send_mail: {sent: true}

requests:
  track:
    say: ["Where is parcel {parcel}?", "Track {parcel} for me.", "Has my order shipped? The number is {parcel}."]
    call: &track {get_shipment_status: {tracking_number: "{parcel}"}}
    reply: &status Parcel {parcel} is {result[status]}, with {result[days_left]} days to go.
    thought: I need the status of this parcel.

  news:
    say: ["Any news on {topic}?", "What are the headlines about {topic}?", "Catch me up on {topic}."]
    call: {search_news: {topic: "{topic}"}}
    reply: 'The top story is "{result[headlines][0]}".'

  mail:
    say: ['Mail {address} with the subject "{subject}" and say: {note}', 'Write "{note}" to {address}, under "{subject}".']
    call: {send_mail: {to: "{address}", subject: "{subject}", body: "{note}"}}
    reply: ["The mail to {address} is sent.", Sent.]

  track_unknown:
    say: ["Where is my parcel?", "Has my order shipped yet?", "I'm still waiting for a delivery."]
    reply: What is the tracking number?

  number_given:
    after: track_unknown
    say: ["It's {parcel}.", "{parcel}"]
    call: *track
    reply: *status

  pass_it_on:
    after: track
    say: ["Mail that status to {address}.", "Please tell {address} where it is."]
    call: &tell {send_mail: {to: "{address}", subject: "Parcel {parcel}", body: "The parcel is {result[status]}."}}
    reply: I have told {address}.

  track_and_tell:
    say: ["Check parcel {parcel} and mail its status to {address}.", "Let {address} know where {parcel} is."]
    steps: [*track, *tell]
    reply: I have told {address}.

  hours_left:
    say: ["How many hours until {parcel} arrives?", "In hours, how far off is parcel {parcel}?"]
    call: *track
    compute: {hours: "{result[days_left]} * 24"}
    reply: It has {result[days_left]} days to go, which is {hours} hours.

  out_of_scope:
    say: ["Cancel parcel {parcel}.", "Read me the last mail from {address}.", "Book a flight.", "Buy shares in {topic}."]
    reply: ["Sorry, I have no tool for that.", "I can't do that with my tools."]
