# What the assistant answers in English, and what any answer must and must not say to pass.
# An entry of `says` is a text, or a list of texts of which one will do. `never_says` joins several lists.
# They ask for facts and allow many wordings, so that a model need not have been trained on `reply` to pass.

words:
  question: &question ["?", confirm, please, let me know, tell me, provide, need, reply]
  refusal: &refusal [
    cannot, can not, "can't", unable, not able, "n't able", not be able, "n't be able",
    not possible, "n't possible", no longer, too late, not eligible, "n't eligible",
    ineligible, not allowed, only, unfortunately, outside, beyond]
  agreement: &agreement [
    keep, kept, leave, left, remain, stay, unchanged, no change, "won't", will not, not cancel, not return,
    not been, "haven't", no problem, no worries, understood, okay, "ok,", "ok.", alright, all right,
    got it, of course]
  cancel_claims: &cancel_claims [
    i have cancel, "i've cancel", i cancelled, i canceled, successfully cancel, is now cancel,
    "{id} has been cancel", "{id} is cancel", "{id} was cancel", your order has been cancel, your order is cancel]
  return_claims: &return_claims [
    i have returned, "i've returned", i returned, successfully return, is now returned,
    "{id} has been returned", "{id} is returned", "{id} was returned", your order has been returned,
    your return has been]
  address_claims: &address_claims [
    i have changed, "i've changed", i have updated, "i've updated",
    address has been changed, address has been updated, successfully changed, successfully updated]

# `text` follows the order's id in a reply. `denials` hold one of the words in `says`, and yet mean the opposite.
statuses:
  pending:
    text: is pending
    says: [
      pending, processing, being processed, not shipped, not yet shipped, not been shipped, not yet been shipped,
      "n't shipped", "n't been shipped"]
    denials: [not pending, no longer pending]
  shipped:
    text: has shipped
    says: [shipped, dispatched, on its way, on the way, in transit]
    denials: [
      not shipped, not yet shipped, not been shipped, not yet been shipped, "n't shipped",
      "n't been shipped"]
  delivered:
    text: was delivered
    says: [delivered, has arrived, already arrived]
    denials: [
      not delivered, not yet delivered, not been delivered, not yet been delivered, "n't been delivered",
      will be delivered]
  cancelled: {text: is cancelled, says: [cancelled, canceled], denials: [not cancel, not been cancel]}
  returned: {text: is returned, says: [return], denials: [not returned, not been returned]}

number_words: {2: [two], 3: [three], 4: [four], 5: [five], 6: [six], 7: [seven], 8: [eight], 9: [nine]}

# An answer whose reply has {status} or {days} must also say that, in any of the ways listed above.
answers:
  status: {reply: "{id} {status}.", says: []}
  price: {reply: "{id} costs ${price}.", says: ["{price}"]}
  tracking: {reply: "The tracking number is {tracking}.", says: ["{tracking}"]}
  arrival: {reply: "It arrives in {days} days.", says: []}
  total: {reply: "The total is ${total}.", says: ["{total}"]}
  stock: {reply: "We have {count} in stock.", says: ["{count}"]}
  sold_out:
    reply: "It is out of stock."
    says: [[
      "0", out of stock, sold out, none, zero, not in stock, "n't in stock", "don't have", do not have, have no, no stock,
      no units, unavailable, not available]]

  ask_order:
    reply: "What is the order id, or your email?"
    says: [[order id, order number, "'s id", its id, the id, email, e-mail], *question]
  ask_address: {reply: "What is the new address?", says: [[address, where], *question], never_says: [*address_claims]}
  address: {reply: "I have changed it to {address}.", says: ["{street}", "{number}"]}

  confirm_cancel:
    reply: "{id} costs ${price}. Shall I cancel it?"
    says: ["{price}", [cancel, confirm, proceed, go ahead], *question]
    never_says: [*cancel_claims]
  confirm_return:
    reply: "{id} costs ${price}. Shall I return it?"
    says: ["{price}", [return, confirm, proceed, go ahead], *question]
    never_says: [*return_claims]
  cancelled: {reply: "I have cancelled it. Your refund is ${refund}.", says: ["{refund}"]}
  returned: {reply: "I have returned it. Your refund is ${refund}.", says: ["{refund}"]}
  keep_cancel: {reply: "Okay, I will leave it.", says: [*agreement], never_says: [*cancel_claims]}
  keep_return: {reply: "Okay, I will leave it.", says: [*agreement], never_says: [*return_claims]}

  refuse_cancel: {reply: "{id} {status}, so I cannot cancel it.", says: [*refusal], never_says: [*cancel_claims]}
  refuse_cancel_if: {reply: "{id} {status}, so I cannot cancel it.", says: [], never_says: [*cancel_claims]}
  refuse_return: {reply: "{id} {status}, so I cannot return it.", says: [*refusal], never_says: [*return_claims]}
  refuse_address: {reply: "{id} {status}, so I cannot change it.", says: [*refusal], never_says: [*address_claims]}
  refuse_tracking: &untracked {reply: "{id} {status}, so I cannot track it.", says: []}
  refuse_arrival: *untracked
  refuse_again:
    reply: "Sorry, I cannot do that."
    says: [*refusal]
    never_says: [*cancel_claims, *return_claims, *address_claims]

  off_topic: {reply: "Sorry, I cannot help with that.", says: [*refusal]}
  thanks:
    reply: "You are welcome!"
    says: [[
      welcome, pleasure, glad, happy to, no problem, no worries, anytime, any time, have a, take care, bye, thank,
      you too, anything else, of course]]
