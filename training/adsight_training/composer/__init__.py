"""Composes ads whose boxes are exact, for the kinds of element that real ads seldom hold."""
