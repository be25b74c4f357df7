"""The prompts with which the teacher model plays the user, the assistant and the tools."""

from fctrain.synth.kinds import ConversationKind

LANGUAGES = {"en": "English", "zh": "Simplified Chinese"}

# One voice is drawn for each user message. Without it, a teacher writes the same few messages over and over.
VOICES = (
    "short and blunt",
    "polite",
    "casual, like a text message",
    "formal, as at work",
    "hurried",
    "chatty, with a sentence of background",
    "phrased as a question",
    "phrased as an order",
)

USER = """An assistant has these tools:
{tools}

{task} Write the user's message in {language}, {voice}. Use specific, realistic and varied values, and spell out each \
one. Do not name the tools. Answer with the user's message and nothing else."""

# The {task} of the first user message. A kind that is not listed starts as a plain call does.
OPENINGS = {
    ConversationKind.CALL: "Imagine a user whose request takes exactly one call to {tool}.",
    ConversationKind.PARALLEL: (
        "Imagine a user who asks for two independent things at once. One takes {tool}, the other {other}."
    ),
    ConversationKind.DEPENDENT: (
        "Imagine a user whose request takes two steps: first {tool}, and then another call that needs a value from its "
        "result. The user does not know that value."
    ),
    ConversationKind.COMPUTE: (
        "Imagine a user whose request takes {tool}, and then some arithmetic on a number in its result."
    ),
    ConversationKind.ASK_BACK: (
        "Imagine a user who wants what {tool} does, but forgets to say the {parameter}. Leave that out."
    ),
    ConversationKind.DECLINE: (
        "Imagine a user who asks for an action or for live information that none of these tools can provide."
    ),
}

# The {task} of a second user message.
FOLLOW_UP = """The conversation so far:
{transcript}

Now the user asks for something more that takes a tool, and refers to what came before without repeating it."""
ANSWER_QUESTION = """The conversation so far:
{transcript}

Now the user answers, and gives the {parameter}."""

ASSISTANT = """Answer in {language}, briefly. Call a tool when one fits, and make independent calls together. If a \
required argument is missing, ask for it and do not guess. If no tool fits, say so. When a call fails: try again \
if the error is retryable, correcting the arguments if they were at fault; otherwise use another tool that can do \
the job, or tell the user. Once the results are in, answer in plain words, and never repeat a call that worked."""

RESULT = """This tool was called:
{tool}

The call: {call}

Make up a realistic, successful result, with any text in {language}. Answer with just one short JSON object."""

THOUGHT = """The conversation so far:
{transcript}

The assistant is about to call {calls}. In {language} and the first person, give its reason in one short sentence, \
and nothing else."""
