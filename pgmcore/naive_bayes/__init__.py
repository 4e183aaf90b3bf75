"""Naive Bayes: the label of each row picks its component."""

from pgmcore.naive_bayes._naive_bayes import NaiveBayes
from pgmcore.naive_bayes._named import BernoulliNB, CategoricalNB, GaussianNB, MultinomialNB

__all__ = ["BernoulliNB", "CategoricalNB", "GaussianNB", "MultinomialNB", "NaiveBayes"]
