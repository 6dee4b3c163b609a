"""Tables on disk, read and written through Arrow for the command line."""
