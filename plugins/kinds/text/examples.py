"""Small sets of generated text, for trying a family and for `mltk check`."""

import random

import pandas as pd

from mltk.plugins import Example

_THINGS = ("the soup", "our waiter", "the café", "the view", "dessert", "the music", "the bread")
_PRAISE = ("lovely", "superb", "excellent", "delightful", "perfect", "wonderful")
_BLAME = ("awful", "dreadful", "dull", "terrible", "poor", "disappointing")
_ASIDES = ("We came on a Sunday.", "It was raining.", "There were four of us.", "", "", "")

_PEOPLE = ("Ada", "Noor Khan", "José", "Mei Lin", "Tom", "Zoë van Dijk", "Florence", "Kofi")
_PLACES = ("Lima", "New York", "Oslo", "São Paulo", "Kyoto", "Cape Town", "Florence", "Köln")
_TRIPS = (
    "PER flew to LOC",
    "PER met PER in LOC last year",
    "the train from LOC to LOC was late",
    "yesterday PER wrote to PER",
    "is LOC far , asked PER",
    "nobody in LOC has seen PER since the spring",
)

_RADIO = {"a": "alfa", "b": "bravo", "d": "delta", "e": "echo", "k": "kilo", "7": "seven"}
_RADIO |= {"m": "mike", "x": "x ray", "%": "per cent"}

_TOPICS = (
    (("cat", "dog", "horse", "goat"), ("eats", "chews", "sniffs"), ("hay", "bones", "grass")),
    (("king", "queen", "prince", "duke"), ("rules", "taxes", "guards"), ("land", "towns", "ports")),
    (("ship", "boat", "ferry", "yacht"), ("sails", "crosses", "leaves"), ("seas", "bays", "lakes")),
    (("cook", "baker", "chef", "host"), ("stirs", "salts", "serves"), ("soup", "stew", "rice")),
)


def reviews(stars: bool) -> Example:
    """Generate reviews of a restaurant, with a verdict or a number of stars."""
    draw, rows = random.Random(0), []
    for _ in range(400):
        liked = [draw.random() < 0.5 for _ in range(draw.choice((1, 1, 3)))]
        remarks = [
            f"{draw.choice(_THINGS)} was {draw.choice(_PRAISE if good else _BLAME)}".capitalize()
            for good in liked
        ]
        share = sum(liked) / len(liked)
        answer = round(1 + 4 * share, 1) if stars else ("bad", "good")[share > 0.5]
        rows.append((f"{draw.choice(_ASIDES)} {'. '.join(remarks)}!".strip(), answer))
    target = "stars" if stars else "verdict"
    frame = pd.DataFrame(rows, columns=["review", target])
    return Example("reviews", frame, {"target": target})


def journeys() -> Example:
    """Generate sentences with people and places to find. Florence is both."""
    draw, rows = random.Random(0), []
    for _ in range(300):
        words, tags = [], []
        for slot in draw.choice(_TRIPS).split():
            name = draw.choice({"PER": _PEOPLE, "LOC": _PLACES}.get(slot, (slot,))).split()
            words += name
            tags += [f"B-{slot}"] + [f"I-{slot}"] * (len(name) - 1) if slot.isupper() else ["O"]
        rows.append((" ".join(words), " ".join(tags)))
    frame = pd.DataFrame(rows, columns=["text", "tags"])
    return Example("journeys", frame, {"target": "tags"})


def topics() -> Example:
    """Generate sentences on four topics, in which words of one topic and role are alike."""
    draw = random.Random(0)
    lines = [" ".join(map(draw.choice, draw.choice(_TOPICS))) for _ in range(20_000)]
    return Example("topics", pd.DataFrame({"text": lines}), {})


def spelling() -> Example:
    """Generate codes, and how each is read out over a radio."""
    draw = random.Random(0)
    codes = ["".join(draw.choices(list(_RADIO), k=draw.randint(2, 6))) for _ in range(500)]
    spoken = [" ".join(_RADIO[character] for character in code) for code in codes]
    frame = pd.DataFrame({"code": codes, "spoken": spoken})
    return Example("spelling", frame, {"target": "spoken"})
