"""How well a target can be predicted, and what may make that score misleading."""
