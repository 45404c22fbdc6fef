"""`joiner doctor`: what is misconfigured, and how to mend it. It only reads."""
