"""Speed against the alternatives, as whole processes. docs/speed.md gives the commands."""
