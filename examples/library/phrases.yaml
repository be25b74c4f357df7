# The phrasebook for docs/tutorial.md. Each request has at least seven phrasings, which --split needs in order to
# divide them between the train, validation and test files.
values:
  title: [Dune, Emma, Moby Dick, Beloved, The Hobbit, Middlemarch, Ulysses, Dracula, Jane Eyre, Animal Farm, Persuasion,
          Frankenstein, Little Women, The Odyssey]
  branch: [north, central, harbour]
  shelf: [A4, B12, C7, D4, E9, M11, T10]
  closes: ["17:00", "17:30", "18:00", "19:00", "20:00", "16:30", "21:00"]
  loan: {low: 1000, high: 9999}
  weeks: {low: 2, high: 8}

results:
  find_book: {branch: "{branch}", shelf: "{shelf}"}
  opening_hours: {opens: "09:00", closes: "{closes}"}
  renew_loan: {renewed: true}

requests:
  find:
    say: ["Do you have {title}?", "Where can I find {title}?", "I'm looking for {title}.", "Is {title} in the catalogue?",
          "Which branch has {title}?", "Look up {title}, please.", "Have you got a copy of {title}?"]
    call: &find {find_book: {title: "{title}"}}
    reply: It is at the {result[branch]} branch, on shelf {result[shelf]}.

  hours:
    say: ["When does the {branch} branch close?", "What are the hours at {branch}?", "Is {branch} open this evening?",
          "How late is {branch} open?", "Opening times for {branch}, please.", "When can I visit the {branch} branch?",
          "What time does {branch} shut today?"]
    call: {opening_hours: {branch: "{branch}"}}
    reply: It is open from {result[opens]} to {result[closes]}.

  renew:
    say: ["Renew loan {loan} for {weeks} weeks.", "Can I keep loan {loan} for {weeks} more weeks?",
          "Add {weeks} weeks to loan {loan}.", "Please extend {loan} by {weeks} weeks.",
          "I need {weeks} more weeks on loan {loan}.", "My receipt says {loan}. Extend it {weeks} weeks.",
          "Give me another {weeks} weeks for loan {loan}."]
    call: {renew_loan: {loan_id: "{loan}", weeks: "{weeks}"}}
    reply: Loan {loan} is renewed.

  hours_there:
    after: find
    say: ["When does it close?", "How late is that branch open?", "And its hours?", "Is that branch open tonight?",
          "What time do they shut?", "When can I go there?", "Until when is it open?"]
    call: &there {opening_hours: {branch: "{result[branch]}"}}
    reply: It closes at {result[closes]}.

  find_and_hours:
    say: ["Find {title}, and tell me when that branch closes.", "Until when can I pick up {title} today?",
          "Who has {title}, and how late are they open?", "Where is {title}, and when does that branch shut?",
          "Look up {title} and the hours of its branch.", "Can I still fetch {title} this evening?",
          "Which branch has {title}, and what are its hours?"]
    steps: [*find, *there]
    reply: The branch that has it closes at {result[closes]}.

  out_of_scope:
    say: ["Order me a pizza.", "Buy a copy of {title} for me.", "Pay the fine on loan {loan}.", "Write a review of {title}.",
          "Book a taxi to the {branch} branch.", "What's the weather like?", "Cancel my library card.",
          "Play some music.", "Reserve a desk at {branch}.", "Translate {title} into French.", "Set an alarm.",
          "Change my address.", "Send a mail to the librarian.", "Print {title} for me."]
    reply: Sorry, I have no tool for that.
