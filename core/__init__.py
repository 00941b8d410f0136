"""What all families share. Private: plugins import `mltk.plugins` instead."""
