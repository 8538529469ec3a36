"""One writer for each format. Each keeps users' text from being read as markup or as code."""
