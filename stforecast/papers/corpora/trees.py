"""Sentences as trees: the Stanford Sentiment Treebank (Socher et al., 2013) and SICK (Marelli et al., 2014)."""

import csv
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple
from zipfile import ZipFile

from stforecast.data.named.downloads import fetch
from stforecast.papers.corpora import imported

NO_WORD, NO_PARENT = "", -1
_INSTALL_PARSER = ("pip install spacy", "spacy download en_core_web_sm")


class Tree(NamedTuple):
    """A sentence's tree, with an entry for each node in each field. Siblings stand from left to right."""

    words: list[str]
    parents: list[int]
    labels: Sequence[int] = ()


class Pair(NamedTuple):
    left: Tree
    right: Tree
    relatedness: float


def parse_brackets(text: str) -> Tree:
    """Read `(3 (2 It) (4 shines))`. The root comes first."""
    words, parents, labels, current = [], [], [], NO_PARENT
    for label, word in re.findall(r"\((\d) ([^()]*)|\)", text):
        if label:
            words.append(word.lower())
            labels.append(int(label))
            parents.append(current)
            current = len(parents) - 1
        else:
            current = parents[current]
    return Tree(words, parents, labels)


def read_sst() -> list[list[Tree]]:
    """The training, validation and test trees."""
    with ZipFile(fetch("sst", "trainDevTestTrees_PTB.zip")) as archive:
        texts = [archive.read(f"trees/{part}.txt").decode() for part in ("train", "dev", "test")]
    return [list(map(parse_brackets, text.splitlines())) for text in texts]


def read_sick() -> list[list[Pair]]:
    """The training, validation and test pairs."""
    files = [fetch("sick", f"SICK_{part}.txt") for part in ("train", "trial", "test_annotated")]
    tables = [list(csv.DictReader(file.read_text("utf-8").splitlines(), dialect="excel-tab")) for file in files]
    sentences = sorted({row[side] for table in tables for row in table for side in ("sentence_A", "sentence_B")})
    trees = dict(zip(sentences, parse_dependencies(sentences), strict=True))
    return [
        [Pair(trees[row["sentence_A"]], trees[row["sentence_B"]], float(row["relatedness_score"])) for row in table]
        for table in tables
    ]


def parse_dependencies(sentences: Iterable[str]) -> list[Tree]:
    """Model-made parses, by spaCy's small English model."""
    model = imported("en_core_web_sm", "spaCy's English parser", *_INSTALL_PARSER)
    parser = model.load(exclude=["tagger", "attribute_ruler", "lemmatizer", "ner"])
    documents = [parser.make_doc(" ".join(sentence.split())) for sentence in sentences]
    for document in documents:
        for token in document:
            token.is_sent_start = token.i == 0  # or it might split one into several trees
    return [
        Tree(
            [token.lower_ for token in parsed], [NO_PARENT if token.head == token else token.head.i for token in parsed]
        )
        for parsed in parser.pipe(documents)
    ]
