"""One reader per format. Each cuts a file into pieces that any thread can load."""
