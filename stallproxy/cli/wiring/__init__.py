"""How `run` puts the proxy between a command and its providers. `plan` has the rules."""
