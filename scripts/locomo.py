"""Measures the quality of search on the LoCoMo data set, through the API of a running installation.

The data is at https://github.com/snap-research/locomo. The script stores each dialogue as one user's conversations, asks
each question, and prints the share of its evidence that the first ten results hold. It leaves the conversations there,
and a second run stores nothing twice. EVERTURN_URL and EVERTURN_TOKEN name the installation.
"""

import argparse
import importlib
import json
import math
import operator
import os
import re
import sys
import time
import urllib.error
import urllib.parse
import urllib.request
import zipfile
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from statistics import fmean
from typing import Any

RESULTS = 10
# The fifth category has questions that the dialogue does not answer.
CATEGORIES = {1: "multi-hop", 2: "temporal", 3: "open-domain", 4: "single-hop"}
HALVES = {"tuning": slice(0, 5), "held-out": slice(5, None)}
INDEXING_SECONDS = 300

# For each question of a dialogue, the indexes of the turns that were found, best first.
Rankings = list[list[int]]


@dataclass
class Question:
    text: str
    category: int
    evidence: set[int]


@dataclass
class Dialogue:
    # Each turn's session and text.
    turns: list[tuple[int, str]]
    questions: list[Question]


def read(path: Path, with_speakers: bool) -> list[Dialogue]:
    """Reads either form in which the data set was published."""
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            samples = [json.loads(archive.read(name)) for name in sorted(archive.namelist()) if name.endswith(".json")]
    else:
        samples = json.loads(path.read_bytes())
    dialogues = []
    for sample in samples:
        sessions = sample.get("conversation", sample)
        numbers = sorted(int(key.split("_")[1]) for key in sessions if re.fullmatch(r"session_\d+", key))
        said = [(number, turn) for number in numbers for turn in sessions[f"session_{number}"]]
        indexes = {turn["dia_id"]: index for index, (_, turn) in enumerate(said)}
        questions = []
        for asked in sample["qa"]:
            named = re.findall(r"D\d+:\d+", " ".join(asked.get("evidence", [])))
            evidence = {indexes[name] for name in named if name in indexes}
            if evidence and asked["category"] in CATEGORIES:
                questions.append(Question(asked["question"], asked["category"], evidence))
        turns = [(n, f"{turn['speaker']}: {turn['text']}" if with_speakers else turn["text"]) for n, turn in said]
        dialogues.append(Dialogue(turns, questions))
    return dialogues


def call(url: str, token: str, body: object = None, headers: dict[str, str] | None = None) -> Any:
    headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json", **(headers or {})}
    request = urllib.request.Request(url, None if body is None else json.dumps(body).encode(), headers)
    try:
        with urllib.request.urlopen(request, timeout=120) as response:
            return json.load(response)
    except urllib.error.HTTPError as error:
        sys.exit(f"{url} answered {error.code}: {error.read().decode(errors='replace')}")


def everturn(dialogue: Dialogue, user: str, project_url: str, token: str, is_whole: bool) -> Rankings:
    conversations = defaultdict(list)
    for index, (session, text) in enumerate(dialogue.turns):
        if text.strip():
            conversations[user if is_whole else f"{user}-{session}"].append(index)
    stored: dict[tuple[str, str], int] = {}

    def store(conversation: str) -> None:
        for index in conversations[conversation]:
            message = {"text": dialogue.turns[index][1], "policy": "context", "principal": {"user": user}}
            url = f"{project_url}/conversations/{conversation}/messages"
            stored[conversation, call(url, token, message, {"Idempotency-Key": str(index)})["id"]] = index

    def search(query: str, limit: int) -> list[int]:
        parameters = urllib.parse.urlencode({"query": query, "user": user, "limit": limit})
        found = call(f"{project_url}/search?{parameters}", token)["items"]
        return [stored[result["conversation"], result["turn"]] for result in found]

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(store, conversations))
    deadline = time.monotonic() + INDEXING_SECONDS
    for indexes in conversations.values():
        last = next(index for index in reversed(indexes) if re.search(r"\w", dialogue.turns[index][1]))
        while last not in search(dialogue.turns[last][1], 100):
            if time.monotonic() > deadline:
                sys.exit(f"The messages of {user} were not all found within {INDEXING_SECONDS} seconds.")
            time.sleep(0.5)
    return [search(question.text, RESULTS) for question in dialogue.questions]


def best_first(scores: Sequence[float]) -> list[int]:
    return sorted(range(len(scores)), key=lambda index: -scores[index])


def bm25(dialogue: Dialogue) -> list[list[float]]:
    """Returns each question's score for each turn, with Snowball's stems, k1 = 1.2 and b = 0.75."""
    stem = cache(importlib.import_module("snowballstemmer").stemmer("english").stemWord)

    def terms(text: str) -> Counter[str]:
        return Counter(map(stem, re.findall(r"\w+", text.lower())))

    turns = [terms(text) for _, text in dialogue.turns]
    average = fmean(turn.total() for turn in turns)
    postings = defaultdict(list)
    for index, turn in enumerate(turns):
        for term, count in turn.items():
            postings[term].append((index, count * 2.2 / (count + 1.2 * (0.25 + 0.75 * turn.total() / average))))
    rows = [[0.0] * len(turns) for _ in dialogue.questions]
    for question, row in zip(dialogue.questions, rows):
        for holders in (postings[term] for term in terms(question.text)):
            rarity = math.log1p((len(turns) - len(holders) + 0.5) / (len(holders) + 0.5))
            for index, strength in holders:
                row[index] += rarity * strength
    return rows


def embed(texts: list[str]) -> Iterator[list[float]]:
    url, key = os.environ["EVERTURN_EMBEDDINGS_URL"].rstrip("/"), os.environ.get("EVERTURN_EMBEDDINGS_API_KEY", "")
    for start in range(0, len(texts), 64):
        body = {"model": os.environ["EVERTURN_EMBEDDINGS_MODEL"], "input": texts[start : start + 64]}
        for item in sorted(call(f"{url}/embeddings", key, body)["data"], key=operator.itemgetter("index")):
            length = math.hypot(*item["embedding"])
            yield [number / length for number in item["embedding"]]


def with_neighbours(row: list[float]) -> list[float]:
    """Adds to each turn's score half that of its better neighbour."""
    return [own + max(before, after) / 2 for before, own, after in zip([0.0, *row], row, [*row[1:], 0.0])]


def fuse(*rankings: list[int]) -> list[int]:
    """Merges rankings of all turns by their reciprocal ranks."""
    scores = [0.0] * len(rankings[0])
    for ranking in rankings:
        for rank, index in enumerate(ranking, 1):
            scores[index] += 1 / (60 + rank)
    return best_first(scores)


def baselines(dialogue: Dialogue) -> dict[str, Rankings]:
    rows = bm25(dialogue)
    by_words = [best_first(row) for row in rows]
    methods = {"BM25": by_words, "BM25 with neighbours": [best_first(with_neighbours(row)) for row in rows]}
    if os.environ.get("EVERTURN_EMBEDDINGS_URL"):
        turns = list(embed([text for _, text in dialogue.turns]))
        questions = embed([question.text for question in dialogue.questions])
        by_meaning = [best_first([sum(map(operator.mul, asked, turn)) for turn in turns]) for asked in questions]
        methods |= {"embeddings alone": by_meaning, "BM25 fused with embeddings": list(map(fuse, by_words, by_meaning))}
    return methods


def print_table(questions: list[Question], methods: dict[str, Rankings]) -> None:
    groups = {"all": set(CATEGORIES)} | {name: {number} for number, name in CATEGORIES.items()}
    columns = {name: [i for i, it in enumerate(questions) if it.category in group] for name, group in groups.items()}
    rows = [["method", *(f"{name} ({len(column)})" for name, column in columns.items())], ["---"] * (len(columns) + 1)]
    for method, rankings in methods.items():
        recall = [len(it.evidence & set(found[:RESULTS])) / len(it.evidence) for it, found in zip(questions, rankings)]
        rows.append([method, *(f"{fmean(recall[i] for i in column):.3f}" for column in columns.values())])
    for row in rows:
        print(f"| {' | '.join(row)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="locomo10.json or locomo10.zip")
    parser.add_argument("--url", default=os.environ.get("EVERTURN_URL", "http://127.0.0.1:7420"), help="the gateway")
    parser.add_argument("--project", default="default")
    parser.add_argument("--half", choices=HALVES, default="held-out", help="which five dialogues to use")
    parser.add_argument("--whole", action="store_true", help="store a dialogue as one conversation, not one a session")
    parser.add_argument("--no-speakers", action="store_true", help="do not begin each message with its speaker's name")
    parser.add_argument(
        "--baselines",
        action="store_true",
        help="measure simpler methods in place of Everturn; this needs the package snowballstemmer, and covers "
        "embeddings if EVERTURN_EMBEDDINGS_URL and EVERTURN_EMBEDDINGS_MODEL are set",
    )
    options = parser.parse_args()
    token = os.environ.get("EVERTURN_TOKEN", "")
    if not token and not options.baselines:
        parser.error("set EVERTURN_TOKEN to a token of the installation")
    project_url = f"{options.url.rstrip('/')}/v1/projects/{options.project}"
    questions: list[Question] = []
    methods: dict[str, Rankings] = defaultdict(list)
    for number, dialogue in list(enumerate(read(options.data, not options.no_speakers)))[HALVES[options.half]]:
        questions += dialogue.questions
        if options.baselines:
            for method, rankings in baselines(dialogue).items():
                methods[method] += rankings
        else:
            user = f"locomo-{number}{'-whole' * options.whole}{'-no-speakers' * options.no_speakers}"
            methods["Everturn"] += everturn(dialogue, user, project_url, token, options.whole)
    print_table(questions, methods)


if __name__ == "__main__":
    main()
