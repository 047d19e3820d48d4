"""What is particular to each agent program: its command line, and the messages that it speaks."""
