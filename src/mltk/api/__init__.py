"""The parts of the Python interface that both train and predict. `mltk` has their names."""
