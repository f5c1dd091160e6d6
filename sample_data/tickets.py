"""Synthetic support tickets. A language model wrote the text and the labels.

Training tickets are assembled from the phrases below. Held-out tickets are written out whole, and share no
sentence with them.
"""

import random

CATEGORIES = ("email", "chat", "phone")
QUESTIONS = {
    "team": {
        "type": "choice",
        "instructions": "Which team should handle it?",
        "criteria": ["billing", "technical", "shipping", "account"],
    },
    "urgent": {"type": "noul", "instructions": "Is it urgent?"},
    "anger": {
        "type": "score",
        "instructions": "How angry is the customer?",
        "criteria": ["calm", "annoyed", "furious"],
    },
}

PROBLEMS = {
    "billing": [
        "I was charged twice for my subscription.",
        "The invoice shows the wrong amount.",
        "My refund has not reached my bank.",
        "There is a fee on my statement that I do not recognise.",
        "My card was declined at renewal.",
        "You billed me after I cancelled.",
        "I need a receipt for the March payment.",
        "The discount code was not taken off the price.",
        "The tax on my bill looks too high.",
        "I would like to switch from monthly to yearly payments.",
        "Money left my card for a plan I never chose.",
        "The price went up without any notice.",
        "Can I pay by bank transfer instead of credit card?",
        "I am owed 40 dollars from an overpayment.",
    ],
    "technical": [
        "The app crashes whenever I open it.",
        "The dashboard shows error 500.",
        "Files stop syncing after the latest update.",
        "The API times out on every request.",
        "The export button does nothing.",
        "Pages load very slowly in my browser.",
        "The installer fails halfway through.",
        "Search returns a blank screen.",
        "Our webhook integration has stopped firing.",
        "The video player freezes after a few seconds.",
        "There is a bug that corrupts saved reports.",
        "The server keeps dropping the connection.",
        "Charts no longer render on my laptop.",
        "The software hangs when I upload a picture.",
    ],
    "shipping": [
        "My package has not arrived.",
        "The tracking number has not moved for a week.",
        "The parcel was left at the wrong house.",
        "The box came crushed and wet.",
        "I need to change the delivery address.",
        "The courier never rang the bell.",
        "Only one of three items was in the shipment.",
        "My order is stuck at customs.",
        "The warehouse sent the wrong size.",
        "When will my order be dispatched?",
        "It says delivered but nothing is at my door.",
        "The driver took the goods back to the depot.",
        "Do you post to islands, and how long does it take?",
        "The delivery date has been pushed back.",
    ],
    "account": [
        "I cannot log in to my account.",
        "The password reset link never comes.",
        "I want to change the email address on my profile.",
        "My account has been locked.",
        "I lost the phone with my two-factor codes.",
        "Please delete my account and my personal data.",
        "Someone else has signed in as me.",
        "I need to add a colleague as an admin.",
        "I have forgotten my username.",
        "Two profiles of mine should be merged.",
        "The name on my profile is misspelt.",
        "I have to hand ownership of our workspace to another user.",
        "My sign-in verification code is rejected.",
        "A former employee still has access and must be removed.",
    ],
}
URGENCY = {
    True: [
        "I need this fixed within the hour.",
        "This is urgent.",
        "We have a deadline tonight.",
        "Our whole business is stopped until it is solved.",
        "It cannot wait until tomorrow.",
        "Please treat this as an emergency.",
        "I need an answer immediately.",
        "We are losing customers every minute.",
        "It has to be sorted today.",
        "Time is critical, so please hurry.",
        "Please act as soon as possible.",
        "I need help right now.",
    ],
    False: [
        "There is no rush.",
        "Next week is fine.",
        "Reply whenever you have time.",
        "This is low priority.",
        "It can wait.",
        "I will not need it until next month.",
        "Take your time.",
        "It is not pressing at all.",
        "Any time this quarter will do.",
        "Look at it when things are quiet.",
        "I am in no hurry.",
        "",
    ],
}
TONES = [
    [
        "Thanks so much for your help.",
        "Hello, I hope you are well.",
        "I appreciate your time.",
        "Good morning, a quick question.",
        "Kind regards and thank you.",
        "I love the product, by the way.",
        "Sorry to bother you.",
        "Hi team, have a lovely day.",
        "I would be grateful for a pointer.",
        "Cheers!",
    ],
    [
        "This is getting a bit frustrating.",
        "I am rather disappointed.",
        "This is the second time I have asked.",
        "Honestly, I expected better.",
        "It is quite annoying.",
        "I am not happy about this.",
        "I am a little tired of chasing it.",
        "That is inconvenient, to say the least.",
        "Sigh, here we go again.",
        "It is starting to bother me.",
    ],
    [
        "This is absolutely outrageous!",
        "I am furious with you people!",
        "Worst company I have ever dealt with!",
        "You are completely useless!",
        "I will be calling my lawyer!",
        "THIS IS UNACCEPTABLE!",
        "What a disgrace, you should be ashamed!",
        "I am sick of your incompetence!",
        "I hate this garbage service!",
        "How dare you treat me like this!!",
    ],
]

# (team, urgent, anger, text)
HELD_OUT = [
    ("billing", False, 0, "Hi there! Could you resend January's invoice at some point? Many thanks."),
    ("technical", True, 2, "Your rotten update broke our checkout page and we open in twenty minutes! Pathetic!"),
    (
        "shipping",
        False,
        1,
        "The lamp was due on Monday and is still in transit. Mildly irritating, but later this month is OK.",
    ),
    (
        "account",
        True,
        0,
        "Hello, my password stopped working and I present to a client in ten minutes. Thank you kindly.",
    ),
    ("billing", True, 2, "You thieves took 900 euros from my card and my rent is due today! Give it back NOW!"),
    (
        "technical",
        False,
        0,
        "A small note: dark mode makes the menu flicker. One for a future release, and thanks for a nice tool.",
    ),
    ("shipping", True, 1, "The cake stand must be here by noon for a wedding, and the van is late. Not impressed."),
    (
        "account",
        False,
        1,
        "I still have to type my old surname to sign in, which is tiresome. Change it whenever you can.",
    ),
    (
        "billing",
        False,
        1,
        "Once more the monthly charge is two dollars over the quote. It's a nuisance, though hardly an emergency.",
    ),
    (
        "technical",
        True,
        0,
        "Good afternoon. Our production database plugin throws an exception and we need it back at once, please.",
    ),
    (
        "shipping",
        False,
        2,
        "Your idiot courier threw my parcel over the fence! Appalling! Send another whenever you like.",
    ),
    (
        "account",
        True,
        2,
        "A stranger has hijacked my login and you do NOTHING! Lock them out this instant, you clowns!",
    ),
    ("billing", True, 0, "Hi, our auditors need a corrected VAT invoice before five o'clock today. Much obliged."),
    (
        "technical",
        False,
        1,
        "The mobile app froze again while printing. It's wearing thin, but I can manage for a few weeks.",
    ),
    ("shipping", False, 0, "Just curious which carrier will bring my books. No hurry at all, and thank you!"),
    ("account", False, 0, "Hello! When convenient, I'd like a new display name on my profile. Best wishes."),
    (
        "billing",
        False,
        2,
        "Hidden fees on every single bill! It's a scam and I am livid! Refund them by the end of the year.",
    ),
    ("technical", True, 1, "The sync service is down yet again and payroll runs in an hour. This is getting old."),
    ("shipping", True, 2, "WHERE IS MY MEDICINE?! The package was promised yesterday and I need it tonight! Shameful!"),
    ("account", True, 1, "I've been locked out for the third time, which is a pain, and I must get in straight away."),
    (
        "billing",
        True,
        1,
        "The payment failed and you'll cut us off at midnight. I'm a bit fed up, so please sort it quickly.",
    ),
    (
        "technical",
        False,
        2,
        "What moron wrote this buggy editor?! It crashes constantly! Fix it some day, if you even can!",
    ),
    (
        "shipping",
        True,
        0,
        "Hi, could you redirect my parcel before the truck leaves this morning? You'd be a great help.",
    ),
    (
        "account",
        False,
        2,
        "I loathe your ridiculous sign-in checks! Close my account for good, whenever you get round to it!",
    ),
]


def request(identifier, category, team, urgent, anger, text):
    labels = {"team": team, "urgent": urgent, "anger": anger}
    return {"id": identifier, "category": category, "state": text, "questions": QUESTIONS, "expected": labels}


def held_out():
    return [request(f"t-{i + 1:02}", CATEGORIES[i % 3], *ticket) for i, ticket in enumerate(HELD_OUT)]


def training(count, seed=0):
    rng, requests = random.Random(seed), []
    for i in range(count):
        team, urgent, anger = rng.choice(list(PROBLEMS)), rng.random() < 0.5, rng.randrange(3)
        sentences = [rng.choice(PROBLEMS[team]), rng.choice(URGENCY[urgent]), rng.choice(TONES[anger])]
        rng.shuffle(sentences)
        text = " ".join(filter(None, sentences))
        requests.append(request(f"train-{i}", rng.choice(CATEGORIES), team, urgent, anger, text))
    return requests
