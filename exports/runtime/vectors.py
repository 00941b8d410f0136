"""Questions for a file of word vectors: neighbours, analogies, and people's ratings."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mltk.core import files
from mltk.core.contract.preprocessor import Lexicon
from mltk.core.errors import MltkError, quoted, suggestion
from mltk.core.io.numbers import parse_number
from mltk.core.io.source import Source
from mltk.core.io.tables import Data, path_of
from mltk.core.onnx.ports import Array
from mltk.core.settings import ReadOptions
from mltk.exports.runtime.exported_file import ExportedFile

_CANDIDATES = 30_000  # An analogy is asked of, and answered from, this many of the commonest words.
_CHUNK = 512


class WordVectors:
    def __init__(self, model: ExportedFile) -> None:
        preprocessor = model.spec.preprocessor
        if not isinstance(preprocessor, Lexicon):
            raise MltkError(f"{model.path} has no word vectors. `mltk train word2vec` learns them.")
        self.words, self._row = preprocessor.words, preprocessor.position
        answers = model.stream_answers(list(self.words), (), {})
        self.vectors = np.concatenate([outputs["prediction"] for _, outputs in answers])
        self._units = self.vectors / np.linalg.norm(self.vectors, axis=1, keepdims=True).clip(1e-12)

    def neighbours(
        self, plus: Sequence[str], minus: Sequence[str], count: int
    ) -> list[tuple[str, float]]:
        """Return the words nearest by cosine to a sum of unit vectors, apart from its own."""
        for word in (*plus, *minus):
            if self._row(word) < 0:
                near = suggestion(word, self.words[:_CANDIDATES])
                advice = f" {near}" if near.startswith("Did") else ""
                raise MltkError(f"The model does not know {quoted(word)}.{advice}")
        added, taken = ([self._row(word) for word in words] for words in (plus, minus))
        query = self._units[added].sum(0) - self._units[taken].sum(0)
        cosines = self._units @ (query / max(float(np.linalg.norm(query)), 1e-12))
        order = np.argsort(-cosines, kind="stable")
        nearest = order[~np.isin(order, added + taken)][:count]
        return [(self.words[row], float(cosines[row])) for row in nearest]

    def write(self, path: Path) -> None:
        """Write word2vec's text format: a count and a size, then each word and its numbers."""
        if any(" " in word for word in self.words):
            raise MltkError("The word2vec format cannot hold tokens with spaces. Train on words.")
        line = "%s" + " %.8g" * self.vectors.shape[1] + "\n"
        with files.atomic_write(path) as stream:
            stream.write("{} {}\n".format(*self.vectors.shape).encode())
            for word, vector in zip(self.words, self.vectors, strict=True):
                stream.write((line % (word, *vector.tolist())).encode())

    def evaluate(self, data: Data, reading: ReadOptions) -> dict[str, Any]:
        """Return a file's scores or, for a folder, those of each file under its name."""
        path = path_of(data)
        if path is None:
            raise MltkError("Word vectors are scored on a file of rated pairs or of analogies.")
        if not path.is_dir():
            return self._score(Source(path, reading))
        tests = [f for f in files.files_in(path) if not re.match("readme|licen", f.name, re.I)]
        if not tests:
            raise MltkError(f"{path} has no files to score word vectors on.")
        return {str(file.relative_to(path)): self._score(Source(file, reading)) for file in tests}

    def _score(self, source: Source) -> dict[str, Any]:
        pairs: list[list[int]] = []
        questions: list[list[int]] = []
        ratings = []
        for number, line in enumerate(map(str.strip, source.lines()), 1):
            separator = next((mark for mark in "\t;," if mark in line), r"\s+")
            cells = [cell.strip('" ') for cell in re.split(separator, line)]
            if not any(cells) or line[0] in "#:":
                continue
            marks = [parse_number(cell, "," if "," in cell else ".") for cell in cells[2:]]
            rating = next((mark for mark in marks if mark is not None), None)
            if rating is not None and len(questions) == 1:
                questions.clear()  # It was a header.
            if len(cells) == 4 and not pairs and (questions or rating is None):
                questions.append(list(map(self._row, cells)))
            elif rating is not None and not questions:
                pairs.append(list(map(self._row, cells[:2])))
                ratings.append(rating)
            elif pairs or questions or number > 3:  # Before that, a title or a header.
                raise MltkError(
                    f"{source}, line {number} is neither two words and a rating, nor the four "
                    "words of an analogy."
                )
        rows = np.array(pairs or questions or np.empty((0, 2)), int)
        known = (rows >= 0).all(1) & (rows < (len(self.words) if pairs else _CANDIDATES)).all(1)
        if known.sum() < 2:
            raise MltkError(f"{source} has under two pairs or analogies whose words are all known.")
        if pairs:
            name, value = "spearman", self._correlation(rows[known], np.array(ratings)[known])
        else:
            name, value = "accuracy", self._analogies(rows[known])
        counts = {"examples": int(known.sum()), "skipped": int((~known).sum())}
        return {**counts, name: value, "baseline": {name: 0.0, "skipped": None}}

    def _correlation(self, pairs: Array, ratings: Array) -> float | None:
        from scipy.stats import spearmanr

        cosines = (self._units[pairs[:, 0]] * self._units[pairs[:, 1]]).sum(1)
        varies = np.ptp(ratings) and np.ptp(cosines)
        return float(spearmanr(cosines, ratings)[0]) if varies else None

    def _analogies(self, questions: Array) -> float:
        """a is to b as c is to the word nearest b - a + c, those three aside."""
        units, right = self._units[:_CANDIDATES], 0
        for chunk in np.array_split(questions, 1 + len(questions) // _CHUNK):
            a, b, c, d = chunk.T
            cosines = (units[b] - units[a] + units[c]) @ units.T
            np.put_along_axis(cosines, chunk[:, :3], -np.inf, axis=1)
            right += int((cosines.argmax(1) == d).sum())
        return right / len(questions)
