"""Brute force with a filter: every row is ruled out by a cheap lower bound, or else measured."""
