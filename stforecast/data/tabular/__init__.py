"""Tables: from a file's fields to Records."""
