"""PI, and the extension that guards its tools."""
