"""A³-Align: a vision-language model that judges an ad by the A³ rules, in words. Scoring never imports it."""

REWARDS = ("format", "non-repeat", "accuracy", "tool", "iou", "score")
