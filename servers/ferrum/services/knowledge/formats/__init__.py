"""A reader for each kind of document, which gives its sections."""
