"""The settings, their sources, and the policy that one attempt runs under."""
