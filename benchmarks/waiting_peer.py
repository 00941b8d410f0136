"""scikit-learn's TF-IDF and a logistic regression a label, as one command: TRAIN TEST.

It prints its micro and macro F1. As in mltk, a text always gets its likeliest label.
"""

import sys

import pandas as pd
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score
from sklearn.multiclass import OneVsRestClassifier
from sklearn.preprocessing import MultiLabelBinarizer

if __name__ == "__main__":
    train, test = map(pd.read_csv, sys.argv[1:])
    vectorizer = TfidfVectorizer(ngram_range=(1, 2), min_df=2, sublinear_tf=True)
    labels, model = MultiLabelBinarizer(), OneVsRestClassifier(LogisticRegression(C=10))
    model.fit(
        vectorizer.fit_transform(train.text), labels.fit_transform(train.labels.str.split(";"))
    )
    chances = model.predict_proba(vectorizer.transform(test.text))
    chosen = (chances > 0.5) | (chances == chances.max(1, keepdims=True))
    truth = labels.transform(test.labels.str.split(";"))
    print(*(f1_score(truth, chosen, average=way, zero_division=0) for way in ("micro", "macro")))
