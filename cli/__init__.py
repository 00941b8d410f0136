"""The `mltk` command. A file a command: parse, call one function, print. Private."""
