"""The recorded step: a model's forward pass, captured once and replayed in one native call."""
