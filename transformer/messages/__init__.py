"""The syntax of a program's messages, which catalogues and plain lines share."""
