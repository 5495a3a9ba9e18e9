"""From programs to the file that a board loads."""
